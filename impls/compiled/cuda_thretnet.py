"""ThRetNet's decoding step as a CUDA graph, one for each set of regions that a batch is in."""

from collections.abc import Sequence

import torch
from torch import Tensor

from impls.compiled.cuda import Graphed, Graphs, Results, can_replay
from impls.compiled.tf32 import without_tf32
from impls.reference.thretnet.cell import Banks, Span
from impls.reference.thretnet.model import ThRetNetLM, ThRetNetState, stacked
from impls.reference.thretnet.retention import Bank
from spec.thretnet.banks import BANKS, BRANCHES
from spec.thretnet.regions import Cell, Region


def _branches(regions: Sequence[Region]) -> list[str]:
    return [name for region in regions for name, it in BRANCHES.items() if it.region == region]


def _flattened(banks: Sequence[Bank]) -> list[Tensor]:
    return [tensor for bank in banks for tensor in bank]


def _named(names: Sequence[str], tensors: Results) -> dict[str, Bank]:
    return dict(zip(names, map(Bank, tensors[::2], tensors[1::2]), strict=True))


class _Twin(ThRetNetLM):
    def decode_step(
        self,
        present: Sequence[Region],
        tokens: Tensor,
        regions: Tensor,
        clock: Tensor,
        *banks: Tensor,
    ) -> Results:
        """The logits and the written banks. All rows run each region; masks keep them apart."""
        state = ThRetNetState(clock, eors=clock, banks=_named(BANKS, banks))
        memory = [self.layer_banks(state, layer) for layer in range(len(self.layers))]
        positions = self.rows.positions(regions, clock)
        logits = self.head.weight.new_zeros(*tokens.shape, self.config.vocab)
        for branch in _branches(present):
            region = BRANCHES[branch].region
            span = Span(positions, regions == region, self.kernels.turn(positions))
            x = self.embed(branch, tokens, positions)
            for layer, own in zip(self.layers, memory, strict=True):
                x, own[branch] = layer(branch, "recurrent", x, span, own)
            if branch == self.decoded_branch(region):
                logits = torch.where(span.valid[..., None], self.decode(branch, x), logits)
        written = [stacked([own[branch] for own in memory]) for branch in _branches(present)]
        return [logits, *_flattened(written)]


class GraphedThRetNetLM(Graphed, ThRetNetLM):
    @without_tf32
    def run(
        self,
        tokens: Tensor,
        regions: Tensor,
        state: ThRetNetState,
        form: str,
        order: Sequence[Cell],
    ) -> tuple[Tensor, Banks]:
        if form != "recurrent" or not can_replay(tokens):
            return super().run(tokens, regions, state, form, order)
        seen = regions.flatten().tolist()
        present = tuple(region for region in Region if region in seen)
        banks = _flattened([state.banks[name] for name in BANKS])
        logits, *written = Graphs.of(self, _Twin).call(
            "decode_step", present, tokens, regions, state.clock, *banks
        )
        return logits, _named(_branches(present), written)
