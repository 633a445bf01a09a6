"""The reference's model with native layers, native kernels and a fused block."""

import torch
from torch import Tensor

from impls.compiled.checks import needs_gradient
from impls.compiled.cuda_prizma import GraphedPrizmaLM
from impls.compiled.layers import use_native_layers
from impls.compiled.prizma.features import unit
from impls.compiled.prizma.fused import FusedBlock
from impls.compiled.prizma.kernels import CompiledKernels
from impls.reference.prizma import BlockState, Kernels, PrizmaBlock, PrizmaConfig
from impls.reference.prizma.features import Rotation, rotate

ROWS_PER_THREAD = 512  # in one fused call: more would push its activations out of the cache
SHORTEST_PIECE = 32  # tokens: each piece loads and stores every memory


class CompiledBlock(PrizmaBlock):
    """One native call where it can be; otherwise the reference's steps, each a native operator."""

    def __init__(self, config: PrizmaConfig, kernels: Kernels) -> None:
        super().__init__(config, kernels)
        self.fused = FusedBlock(config)

    def forward(
        self, h: Tensor, state: BlockState, rotation: Rotation | None
    ) -> tuple[Tensor, BlockState]:
        weights = self.fused.addresses(self, h.dtype) if self.can_fuse(h, state) else None
        if weights is None:
            return super().forward(h, state, rotation)
        size = max(ROWS_PER_THREAD * torch.get_num_threads() // h.shape[0], SHORTEST_PIECE)
        if h.shape[1] <= size:
            return self.fused(weights, h.contiguous(), state, rotation)
        out = torch.empty_like(h)
        for start in range(0, h.shape[1], size):
            piece = slice(start, start + size)
            turn = rotation and (rotation[0][piece], rotation[1][piece])
            out[:, piece], state = self.fused(weights, h[:, piece].contiguous(), state, turn)
        return out, state

    def can_fuse(self, h: Tensor, state: BlockState) -> bool:
        return (
            h.is_cpu
            and h.element_size() >= 4
            and not (
                self.fused.draws_noise or needs_gradient(h, *state) or torch.compiler.is_compiling()
            )
        )

    def project(self, x: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor, Tensor]:
        if not x.is_cpu:
            return super().project(x, rotation)
        q, k, v = self.split_heads(self.W_qkv(x))
        if rotation is not None:
            q, k = rotate(q, rotation), rotate(k, rotation)
        if not self.config.route_readout:
            q = self.q_fixed[:, None].expand_as(q)
        return unit(q), unit(k), v.contiguous()


class CompiledPrizmaLM(GraphedPrizmaLM):
    """A `PrizmaLM` in every respect but speed: the two share checkpoints and states."""

    kernels_type = CompiledKernels
    block_type = CompiledBlock

    def __init__(self, config: PrizmaConfig) -> None:
        super().__init__(config)
        use_native_layers(self)
