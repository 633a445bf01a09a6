"""The reference's model with native layers and kernels, and one fused call for inference."""

from itertools import chain

from torch import Tensor, nn

from seqconform.impls.compiled.checks import is_native, needs_gradient
from seqconform.impls.compiled.layers import Linear, RMSNorm, SwiGLU, use_native_layers
from seqconform.impls.compiled.prizma.block import CompiledBlock
from seqconform.impls.compiled.prizma.decoder import NativeDecoder
from seqconform.impls.compiled.prizma.engine import PrizmaEngine
from seqconform.impls.compiled.prizma.fused import FusedModel, draws_noise, fused_model
from seqconform.impls.compiled.prizma.kernels import CompiledKernels
from seqconform.impls.compiled.stock_methods import StockMethods
from seqconform.impls.generation import Decoder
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
        weights = self._fused_weights(tokens, state)
        fused = weights and self.advance_fused(weights, tokens, state)
        return fused or super().advance(tokens, state)

    def advance_fused(
        self, weights: list[Tensor], tokens: Tensor, state: PrizmaState
    ) -> tuple[Tensor, PrizmaState] | None:
        """None if the embedding gives what the kernel cannot take."""
        packing = Packing.of(tokens, state.position, state.remaining)
        h, turn = self.first_stream(tokens, state, packing)
        if needs_gradient(h) or (h.dtype, h.shape[2:]) != (weights[0].dtype, weights[0].shape):
            return None
        logits, blocks = self.fused()(weights, h.contiguous(), state.blocks, turn, packing)
        after = state.continued(blocks, tokens.shape[1], packing)
        return logits if packing is None else packing.unpack(logits), after

    def bind_decoder(self, state: PrizmaState) -> Decoder:
        stock = _STOCK.are_those_of(self) and self.is_as_built()  # the embeddings too
        weights = stock and self._fused_weights(self.tok.weight, state)
        return NativeDecoder(self, state, weights) if weights else Decoder(self, state)

    def fused(self) -> FusedModel:
        return fused_model(self.config, self.known_types)

    def _fused_weights(self, on_device: Tensor, state: PrizmaState) -> list[Tensor] | None:
        if not self.fuses or not is_native(on_device) or self.compiles(on_device):
            return None
        weights = self.fused().table.find(self)
        return None if needs_gradient(*chain.from_iterable(state.blocks)) else weights


_STOCK = StockMethods(CompiledPrizmaLM)
