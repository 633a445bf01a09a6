"""The reference's model with native layers and kernels, and one fused call for inference."""

from itertools import chain

from torch import Tensor, nn

from seqconform.impls.compiled.checks import is_native, needs_gradient
from seqconform.impls.compiled.layers import Linear, RMSNorm, SwiGLU, use_native_layers
from seqconform.impls.compiled.prizma.block import CompiledBlock
from seqconform.impls.compiled.prizma.engine import PrizmaEngine
from seqconform.impls.compiled.prizma.fused import draws_noise, fused_model
from seqconform.impls.compiled.prizma.kernels import CompiledKernels
from seqconform.impls.packing import Packing
from seqconform.impls.reference.prizma import PrizmaState
from seqconform.spec.prizma.config import PrizmaConfig


class CompiledPrizmaLM(PrizmaEngine):
    """A `PrizmaLM` in every respect but speed: the two share checkpoints and states."""

    kernels_type = CompiledKernels
    block_type = CompiledBlock
    known_types = (CompiledBlock, Linear, RMSNorm, SwiGLU, nn.Conv1d, nn.Embedding, nn.ModuleList)

    def __init__(self, config: PrizmaConfig) -> None:
        super().__init__(config)
        use_native_layers(self)
        self.fuses = self.kernels_type is CompiledKernels and not draws_noise(config)

    def advance(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        """One native call where it can be; otherwise the reference's steps, as native operators."""
        if not self.fuses or not is_native(tokens) or self.compiles(tokens):
            return super().advance(tokens, state)
        fused = fused_model(self.config, self.known_types)
        weights = fused.table.find(self)
        if weights is None or needs_gradient(*chain.from_iterable(state.blocks)):
            return super().advance(tokens, state)
        packing = Packing.of(tokens, state.position, state.remaining)
        h, turn = self.first_stream(tokens, state, packing)
        if needs_gradient(h) or (h.dtype, h.shape[2:]) != (weights[0].dtype, weights[0].shape):
            return super().advance(tokens, state)
        logits, blocks = fused(weights, h.contiguous(), state.blocks, turn, packing)
        after = state.continued(blocks, tokens.shape[1], packing)
        return logits if packing is None else packing.unpack(logits), after
