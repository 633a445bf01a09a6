"""The reference's block, with native operators where they save a pass over memory."""

from torch import Tensor

from seqconform.impls.compiled.checks import is_native
from seqconform.impls.compiled.prizma.engine import EngineBlock
from seqconform.impls.compiled.prizma.features import unit
from seqconform.impls.reference.prizma.features import Rotation, rotate


class CompiledBlock(EngineBlock):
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
