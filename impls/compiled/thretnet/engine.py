"""ThRetNet on the torch.compile engine. A step runs each branch that a row is in."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqconform.impls.compiled import static_state
from seqconform.impls.compiled.engine import Engine, replayed
from seqconform.impls.reference.thretnet import Bank, Layer, Span, ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.banks import BANKS, BRANCHES, Cell
from seqconform.impls.reference.thretnet.cell import Banks
from seqconform.spec.thretnet.geometry import HEADS, KEY_WIDTH, LAYERS, VALUE_WIDTH


def _named(tensors: Sequence[Tensor]) -> dict[str, Bank]:
    return dict(zip(BANKS, map(Bank, tensors[::2], tensors[1::2]), strict=True))


def _cell(layer: Layer, branch: str, x: Tensor, span: Span, banks: Banks) -> Tensor:
    """Rows in other regions keep their banks."""
    x, after = layer(branch, "recurrent", x, span, banks)
    for buffer, tensor in zip(banks[branch], after, strict=True):
        buffer.copy_(tensor)
    return x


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
        present, positions = regions.flatten().tolist(), self.rows.positions(regions, state.clock)
        turn, counts = self.kernels.turn(positions), (LAYERS, len(tokens), HEADS)

        def run(own: list[Tensor]) -> Tensor:
            logits = self.head.weight.new_zeros(*tokens.shape, self.config.vocab)
            by_layer = list(map(_named, zip(*map(static_state.parts, own), strict=True)))
            for name in (name for name, branch in BRANCHES.items() if branch.region in present):
                region = BRANCHES[name].region
                x, inside = self.embed(name, tokens, positions), regions == region
                for layer, banks in zip(self.layers, by_layer, strict=True):
                    x = replayed(_cell, layer, name, x, Span(positions, inside, turn), banks)
                if name == self.decoded_branch(region):
                    logits = torch.where(inside[..., None], self.decode(name, x), logits)
            return logits

        shapes = [(*counts, KEY_WIDTH, VALUE_WIDTH), counts] * len(BANKS)
        tensors = [tensor for name in BANKS for tensor in state.banks[name]]
        logits, after = static_state.step(self, run, tensors, lambda _: shapes)
        return logits, _named(after)
