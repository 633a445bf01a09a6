"""Prizma-Seq's decoding step as one CUDA graph."""

import functools

import torch
from torch import Tensor

from impls.compiled.cuda import Graphed, Graphs, Results, can_replay
from impls.compiled.tf32 import without_tf32
from impls.reference.prizma import BlockState, Kernels, PrizmaLM, PrizmaState


class _Twin(PrizmaLM):
    def decode(self, h: Tensor, cos: Tensor | None, sin: Tensor | None, *stacks: Tensor) -> Results:
        """The logits, and each field of `BlockState` with the blocks as its first axis."""
        turn = None if cos is None or sin is None else (cos, sin)
        after = []
        for block, before in zip(self.blocks, _unstacked(stacks), strict=True):
            h, remembered = block(h, before, turn)
            after.append(remembered)
        return [self.head(self.nf(h)), *_stacked(after)]


@functools.cache
def _twin_type() -> type[_Twin]:
    from impls.compiled.prizma.gpu.kernels import TritonKernels  # imports triton

    class TritonTwin(_Twin):
        kernels_type: type[Kernels] = TritonKernels  # type: ignore[misc]

    return TritonTwin


def _stacked(blocks: tuple[BlockState, ...] | list[BlockState]) -> list[Tensor]:
    return [torch.stack(field) for field in zip(*blocks, strict=True)]


def _unstacked(stacks: Results) -> tuple[BlockState, ...]:
    return tuple(map(BlockState, *(stack.unbind() for stack in stacks)))


class GraphedPrizmaLM(Graphed, PrizmaLM):
    """The state keeps its shape once the window is full. Until then, steps run eagerly."""

    @without_tf32
    def advance(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        growing = self.config.use_window and state.position < self.config.window - 1
        if growing or not can_replay(tokens):
            return super().advance(tokens, state)
        # The position enters the graph through these two, as tensors.
        h = self.embed(tokens, state.position)
        turn = self.rotation(h, state.position) or (None, None)
        graphs = Graphs.of(self, _twin_type())
        logits, *stacks = graphs.call("decode", h, *turn, *_stacked(state.blocks))
        return logits, PrizmaState(_unstacked(stacks), state.position + 1)
