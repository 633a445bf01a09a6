"""The building blocks as differentiable native operators, for where no fused kernel applies."""

from torch import Tensor, nn

from seqconform.impls.compiled.layers import Linear, rms_norm, silu_gate
from seqconform.impls.reference.prisme import layers as eager


class Dense(Linear, eager.Dense):
    """The shared dense layer, with PRISME's initial weights."""


class Norm(eager.Norm):
    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)


class Mlp(eager.Mlp):
    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(silu_gate(self.gate_proj(x), self.up_proj(x)))


BUILDING_BLOCKS = (Dense, Norm, Mlp, eager.Table, nn.ModuleList)


class NativeLayers(nn.Module):
    """A mixin that turns a part's eager building blocks into those above."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        native: dict[type, type] = {eager.Dense: Dense, eager.Norm: Norm, eager.Mlp: Mlp}
        for module in self.modules():
            module.__class__ = native.get(type(module), type(module))
