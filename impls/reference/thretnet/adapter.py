"""Offers every ThRetNet operation to the grader."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from seqconform.impls.checkpoint import fit_weights
from seqconform.impls.language_model import check_tokens
from seqconform.impls.reference.thretnet.banks import BANKS
from seqconform.impls.reference.thretnet.cell import Span
from seqconform.impls.reference.thretnet.model import ThRetNetLM
from seqconform.impls.reference.thretnet.retention import Bank
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.weights import layer_layout

__all__ = ["OPERATIONS", "operations"]

Config = Mapping[str, Any]
_KERNELS = (
    *("shock", "butterfly", "lift", "reduction", "class_phase", "select_banks", "head_norm"),
    *("decayed_sum", "parallel_retention", "recurrent_retention", "frozen_read"),
)


def operations(model_type: type[ThRetNetLM]) -> dict[str, Callable[..., Any]]:
    """The operations of a model class. The small ones are the very code that it runs."""
    kernels = model_type.kernels_type()

    def regions(config: Config, tokens: Tensor) -> Tensor:
        rows = model_type.rows_type(ThRetNetConfig.model_validate(config))
        check_tokens(tokens, rows.config.vocab)
        return rows.regions(tokens, tokens.new_zeros(len(tokens)))

    def cuts(config: Config) -> list[list[list[int]]]:
        rows = model_type.rows_type(ThRetNetConfig.model_validate(config))
        return [[[int(region), layer] for region, layer in cut] for cut in rows.cuts()]

    def cell(
        config: Config,
        weights: Mapping[str, Tensor],
        branch: str,
        form: str,
        x: Tensor,
        positions: Tensor,
        banks: Mapping[str, Tensor],
    ) -> tuple[Tensor, Tensor]:
        if branch not in BANKS:
            raise ValueError(f"branch must be one of {', '.join(BANKS)}, not {branch!r}")
        if form not in ("parallel", "recurrent"):
            raise ValueError(f'form must be "parallel" or "recurrent", not {form!r}')
        layer = model_type.layer_type(ThRetNetConfig.model_validate(config), kernels)
        empty = Bank.empty(len(x), like=x)
        # Of a finished bank's count, it only matters that it is not 0.
        finished = {name: Bank(state, empty.count + 1) for name, state in banks.items()}
        memory = {**dict.fromkeys(BANKS, empty), **finished, branch: empty}
        span = Span(positions, torch.ones_like(positions).bool(), kernels.turn(positions))
        out, bank = torch.func.functional_call(
            layer, fit_weights(layer_layout(), weights), (branch, form, x, span, memory)
        )
        return out, bank.state

    def init(config: Config, seed: int) -> dict[str, Tensor]:
        return dict(model_type.from_seed(config, seed).state_dict())

    return {
        **{f"thretnet.{name}": getattr(kernels, name) for name in _KERNELS},
        "thretnet.regions": regions,
        "thretnet.cuts": cuts,
        "thretnet.cell": cell,
        "thretnet.model": model_type.from_weights,
        "thretnet.init": init,
    }


OPERATIONS = operations(ThRetNetLM)
