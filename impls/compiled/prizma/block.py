"""The reference's block, with native operators where they save a pass over memory."""

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import is_native
from seqconform.impls.compiled.prizma import mixer
from seqconform.impls.compiled.prizma.engine import EngineBlock
from seqconform.impls.compiled.prizma.features import unit
from seqconform.impls.compiled.prizma.kernels import CompiledKernels
from seqconform.impls.compiled.stock_methods import StockMethods
from seqconform.impls.packing import Layout, Packing
from seqconform.impls.reference.prizma import BlockState
from seqconform.impls.reference.prizma.features import Rotation, rotate


class CompiledBlock(EngineBlock):
    def mix(
        self, x: Tensor, state: BlockState, rotation: Rotation | None, rows: Layout
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """At the start of the rows, as in training, the plain block is one operator each way."""
        config = self.config
        if not (
            is_native(x)
            and mixer.covers(config)
            and rotation is None
            and state.keys.shape[2] == 0
            and x.dtype == state.memory.dtype
            and not torch.is_autocast_enabled("cpu")
            and type(self.kernels) is CompiledKernels
            and _STOCK.are_those_of(self)
        ):
            return super().mix(x, state, rotation, rows)
        qkv, beta = self.W_qkv(rows.pack(x)), self.write_gate(x)
        erase = None if config.write_mode == "additive" else self.erase_gate(x, beta)
        lengths = rows.lengths if isinstance(rows, Packing) else None
        gates = beta, erase, self.decay(x)
        mixed, memory, keys, values = mixer.MIXER(qkv, *gates, state.memory, lengths, config.window)
        return mixed, memory, keys, values

    def split_heads(self, projected: Tensor) -> tuple[Tensor, ...]:
        """Transposed last, so that the gradients are stacked straight into their final layout."""
        by_head = projected.unflatten(-1, (self.config.n_heads, -1, self.config.d_h))
        return tuple(part.transpose(1, 2) for part in by_head.unbind(3))

    def project(self, x: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor, Tensor]:
        if not is_native(x):
            return super().project(x, rotation)
        q, k, v = self.split_heads(self.W_qkv(x))
        if rotation is not None:
            q, k = rotate(q, rotation), rotate(k, rotation)
        if not self.config.route_readout:
            q = self.q_fixed[:, None].expand_as(q)
        return unit(q), unit(k), v.contiguous()


_STOCK = StockMethods(CompiledBlock)
