"""ThRetNet on the torch.compile engine. A step is one graph for each branch that a row is in."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from impls.compiled import static_state
from impls.compiled.engine import Block, Engine, pin, replayed
from impls.reference.thretnet import Bank, Layer, Span, ThRetNetLM, ThRetNetState
from impls.reference.thretnet.cell import Banks
from impls.reference.thretnet.model import stacked
from impls.reference.thretnet.retention import LONGEST_WHOLE
from spec.thretnet.banks import BANKS, BRANCHES
from spec.thretnet.geometry import HEADS, KEY_WIDTH, LAYERS, VALUE_WIDTH
from spec.thretnet.regions import Cell


class EngineLayer(Block, Layer):
    def opens_rows(self, branch: str, form: str, x: Tensor, *_: Any) -> bool:
        # Off the CPU a longer row's scores come in a loop, which would compile for each length.
        return form == "parallel" and 1 < x.shape[1] <= LONGEST_WHOLE


def _named(tensors: Sequence[Tensor]) -> dict[str, Bank]:
    return dict(zip(BANKS, map(Bank, tensors[::2], tensors[1::2]), strict=True))


def _shapes(batch: int) -> list[tuple[int, ...]]:
    return [(LAYERS, batch, HEADS, KEY_WIDTH, VALUE_WIDTH), (LAYERS, batch, HEADS)] * len(BANKS)


@torch.compiler.nested_compile_region
def _cell(layer: Any, branch: str, x: Tensor, span: list[Tensor], own: list[Tensor]) -> Any:
    x, (state, count) = layer(branch, "recurrent", x, Span(*span), _named(own))
    return x, state, count


def _step(model: ThRetNetLM, branch: str, rows: Tensor, buffers: list[Tensor]) -> Tensor:
    """`rows` [3,B,1] holds tokens, regions and clocks. Rows in other regions keep their banks."""
    pin(buffers, _shapes(rows.shape[1]))
    (tokens, regions, positions), after = rows, []
    valid = regions == int(BRANCHES[branch].region)
    span = [positions, valid, model.kernels.turn(positions)]
    x = model.embed(branch, tokens, positions)
    for index, layer in enumerate(model.layers):
        x, *bank = _cell(layer, branch, x, span, [buffer[index] for buffer in buffers])
        after.append(Bank(*bank))
    for buffer, tensor in zip(_named(buffers)[branch], stacked(after), strict=True):
        buffer.copy_(tensor)
    return torch.where(valid[..., None], model.decode(branch, x), 0)


class ThRetNetEngine(Engine, ThRetNetLM):
    generate = static_state.lending(ThRetNetLM.generate)

    def run(
        self,
        tokens: Tensor,
        regions: Tensor,
        state: ThRetNetState,
        form: str,
        order: Sequence[Cell],
    ) -> tuple[Tensor, Banks]:
        decode = self._decode if form == "recurrent" else super().run
        return self.route(tokens, decode, super().run, regions, state, form, order)

    def _decode(
        self, tokens: Tensor, regions: Tensor, state: ThRetNetState, *_: Any
    ) -> tuple[Tensor, Banks]:
        present = regions.flatten().tolist()
        rows = torch.stack([tokens, regions, self.rows.positions(regions, state.clock)])

        def run(own: list[Tensor]) -> Tensor:
            logits = self.head.weight.new_zeros(*tokens.shape, self.config.vocab)
            for name, branch in BRANCHES.items():
                if branch.region in present:
                    scores = replayed(_step, self, name, rows, own)
                    logits += scores if name == self.decoded_branch(branch.region) else 0
            return logits

        tensors = [tensor for name in BANKS for tensor in state.banks[name]]
        logits, after = static_state.step(self, run, tensors, lambda _: _shapes(len(tokens)))
        return logits, _named(after)
