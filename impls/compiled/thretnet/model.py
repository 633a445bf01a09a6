"""The reference's model, with each branch as one native call whenever no gradient is needed."""

from collections.abc import Iterable, Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from impls.compiled.checks import is_native, require_shape
from impls.compiled.thretnet.cells import Cells, weight_table
from impls.compiled.thretnet.engine import EngineLayer, ThRetNetEngine
from impls.compiled.thretnet.kernels import Kernels
from impls.reference import thretnet as eager
from impls.reference.thretnet import Bank, Span, ThRetNetState
from impls.reference.thretnet.cell import Banks
from impls.reference.thretnet.parameters import Group
from spec.thretnet.banks import BANKS, BRANCHES
from spec.thretnet.config import ThRetNetConfig
from spec.thretnet.geometry import LAYERS
from spec.thretnet.regions import Cell

_LAYER_PREFIXES = tuple(f"layers.{layer}." for layer in range(LAYERS))


def _fusable(module: nn.Module, like: Tensor, banks: Iterable[Bank]) -> bool:
    """cells.cpp has no backward pass, and cannot read 16-bit weights or another device's."""
    if not is_native(like) or like.element_size() < 4:
        return False
    inputs = chain([like], module.parameters(), *banks)
    return not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs))


def _cells(config: ThRetNetConfig) -> dict[str, Cells]:
    return {branch: Cells(branch, config.lift_norm) for branch in BANKS}


class Layer(EngineLayer):
    def __init__(self, config: ThRetNetConfig, kernels: eager.Kernels) -> None:
        super().__init__(config, kernels)
        self.cells = _cells(config)

    def forward(
        self, branch: str, form: str, x: Tensor, span: Span, banks: Banks
    ) -> tuple[Tensor, Bank]:
        fusable = type(self) is Layer and _fusable(self, x, banks.values())
        weights = weight_table(branch, ("",), Layer).find(self) if fusable else None
        if weights is None:
            return super().forward(branch, form, x, span, banks)
        require_shape("valid", span.valid, *x.shape[:2])
        packed, positions = x[span.valid], span.positions[span.valid]
        stacked = {name: Bank(state[None], count[None]) for name, (state, count) in banks.items()}
        bank = self.cells[branch].run(weights, form, packed, positions, span.valid.sum(1), stacked)
        return x.index_put((span.valid,), packed), Bank(bank.state[0], bank.count[0])


class CompiledThRetNetLM(ThRetNetEngine):
    """Its parameters, states and checkpoints are those of the reference."""

    kernels_type = Kernels
    layer_type = Layer
    known_types = (Layer, Group, nn.ModuleList)

    def __init__(self, config: ThRetNetConfig) -> None:
        super().__init__(config)
        self.cells = _cells(config)
        self._by_regions = self.rows.by_regions()

    def run(
        self,
        tokens: Tensor,
        regions: Tensor,
        state: ThRetNetState,
        form: str,
        order: Sequence[Cell],
    ) -> tuple[Tensor, Banks]:
        head = self.head.weight
        if (
            self.compiles(tokens)
            or order != self._by_regions
            or not _fusable(self, head, state.banks.values())
        ):
            return super().run(tokens, regions, state, form, order)
        present = set(regions.flatten().tolist())
        weights = {}
        for name, branch in BRANCHES.items():
            if branch.region in present:
                if (found := weight_table(name, _LAYER_PREFIXES, Layer).find(self)) is None:
                    return super().run(tokens, regions, state, form, order)
                weights[name] = found
        positions = self.rows.positions(regions, state.clock)
        banks, logits = dict(state.banks), head.new_zeros(*tokens.shape, self.config.vocab)
        for name, found in weights.items():
            region = BRANCHES[name].region
            inside = regions == region
            clock, decoded = positions[inside], name == self.decoded_branch(region)
            x = self.embed(name, tokens[inside], clock)
            banks[name] = self.cells[name].run(
                found, form, x, clock, inside.sum(1), banks, banks_only=not decoded
            )
            if decoded:
                logits[inside] = self.decode(name, x)
        return logits, banks
