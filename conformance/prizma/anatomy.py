"""How a failing model is taken apart."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from conformance.common.anatomy import comparing, other_configs, refitted, zeroing
from conformance.common.weights import replaced, zeroed
from conformance.harness.check import Case
from conformance.harness.diagnosis import Anatomy, Config, Stage
from conformance.prizma.configs import OPTIONS, WIDTHS
from conformance.prizma.model import WHOLE
from conformance.prizma.weights import draw_weights
from spec.tensor import Weights

_CLOSED = -60.0  # as a gate's logit


def _without_writes(block: str, weights: Weights) -> Weights:
    closed = partial(np.full_like, fill_value=_CLOSED)
    weights = zeroed(weights, f"{block}.W_beta*weight")
    return replaced(weights, closed, f"{block}.W_beta*bias", f"{block}.beta_logit")


def _stages(config: Config) -> list[Stage]:
    before_the_memory = ["convolution"] * bool(config["short_conv"]) + ["projections"]
    before_the_memory += ["window attention"] * config["use_window"]
    stages = [Stage("the embedding, the final norm or the head", zeroing())]
    for layer in range(config["n_layers"]):
        block = f"blocks.{layer}"
        stages += [
            Stage(
                f"layer {layer}, {' or '.join(before_the_memory)}", zeroing(f"{block}.W_o.weight")
            ),
            Stage(f"layer {layer}, memory", partial(_without_writes, block)),
            Stage(f"layer {layer}, MLP", zeroing(f"{block}.mlp.wo.weight")),
        ]
    return stages


def _neighbours(case: Case) -> Iterator[tuple[str, Iterator[Case]]]:
    values: dict[str, Any] = {
        "d_model": [width for width, _ in WIDTHS],
        "n_heads": [{"n_heads": heads, "d_model": width} for width, heads in WIDTHS],
        **OPTIONS,
        "learned_pos": [False, {"learned_pos": True, "max_len": case["tokens"].shape[1]}],
    }
    for name, configs in other_configs("prizma", case["options"], values):
        yield name, (refitted(case, "options", config, draw_weights) for config in configs)


ANATOMY = Anatomy(comparing(WHOLE), _stages, _neighbours)
