"""Differentiable native layers for every architecture. What `is_native` refuses goes to torch."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqconform.impls.compiled.checks import is_native, require_shape
from seqconform.impls.compiled.native import Library
from seqconform.impls.compiled.operators import Operator
from seqconform.impls.reference import layers as eager

LIBRARY = Library(Path(__file__).with_name("layers.cpp"))
ROWS_PER_SUM = 64  # a sum over rows is taken in fixed groups, whatever the number of threads
# For a gradient's layouts torch's product is as fast as ours with AVX2, but on an AMD CPU it does
# not use AVX-512.
_OWN_BACKWARD_PRODUCT = torch.backends.cpu.get_cpu_capability() == "AVX512"


def row_count(x: Tensor) -> int:
    return math.prod(x.shape[:-1])


def group_count(x: Tensor) -> int:
    return (row_count(x) + ROWS_PER_SUM - 1) // ROWS_PER_SUM


def _linear_forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    outputs, inputs = weight.shape
    shape = (*x.shape[:-1], outputs)
    require_shape("x", x, *shape[:-1], inputs)
    require_shape("bias", bias, outputs)
    out = x.new_empty(shape)
    LIBRARY.call("linear_forward", x, weight, bias, out, row_count(x), inputs, outputs)
    return [out]


def _linear_backward(
    d_outputs: list[Tensor], x: Tensor, weight: Tensor, bias: Tensor | None
) -> list[Tensor]:
    (d_out,), (outputs, inputs), rows = d_outputs, weight.shape, row_count(x)
    gradients, d_rows = [torch.empty_like(x), torch.empty_like(weight)], d_out.view(rows, outputs)
    if _OWN_BACKWARD_PRODUCT:
        LIBRARY.call("linear_backward", d_out, x, weight, *gradients, rows, inputs, outputs)
    else:  # with `out`, autocast leaves it alone
        torch.mm(d_rows, weight, out=gradients[0].view(rows, inputs))
        torch.mm(d_rows.T, x.view(rows, inputs), out=gradients[1])
    return gradients if bias is None else [*gradients, d_rows.sum(0)]


def _rms_norm_forward(x: Tensor, gain: Tensor | None, eps: float) -> list[Tensor]:
    require_shape("gain", gain, x.shape[-1])
    out = torch.empty_like(x)
    LIBRARY.call("rms_norm_forward", x, gain, out, row_count(x), x.shape[-1], eps)
    return [out]


def _rms_norm_backward(
    d_outputs: list[Tensor], x: Tensor, gain: Tensor | None, eps: float
) -> list[Tensor]:
    rows, width = row_count(x), x.shape[-1]
    d_x, d_gain = torch.empty_like(x), x.new_zeros(group_count(x), width)
    LIBRARY.call(
        "rms_norm_backward", *d_outputs, x, gain, d_x, d_gain, rows, width, ROWS_PER_SUM, eps
    )
    return [d_x] if gain is None else [d_x, d_gain.sum(0)]


def _silu_gate_forward(gate: Tensor, x: Tensor) -> list[Tensor]:
    require_shape("x", x, *gate.shape)
    out = torch.empty_like(x)
    LIBRARY.call("silu_gate_forward", gate, x, out, x.numel())
    return [out]


def _silu_gate_backward(d_outputs: list[Tensor], gate: Tensor, x: Tensor) -> list[Tensor]:
    gradients = [torch.empty_like(gate), torch.empty_like(x)]
    LIBRARY.call("silu_gate_backward", *d_outputs, gate, x, *gradients, x.numel())
    return gradients


_linear = Operator("linear", _linear_forward, _linear_backward)
_rms_norm = Operator("rms_norm", _rms_norm_forward, _rms_norm_backward)
_silu_gate = Operator("silu_gate", _silu_gate_forward, _silu_gate_backward)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [..., inputs] weightᵀ + bias, for any number of rows."""
    # Widening a 16-bit weight at each call would cost more than the product.
    if not is_native(x) or weight.element_size() < 4 or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    return _linear(x, weight, bias)[0]


def rms_norm(x: Tensor, gain: Tensor | None, eps: float) -> Tensor:
    """x / sqrt(mean(x²) + eps) over the last axis, times `gain`."""
    if not is_native(x):
        return eager.rms_norm(x, eps) if gain is None else eager.rms_norm(x, eps) * gain
    dtype = x.dtype if gain is None else torch.promote_types(x.dtype, gain.dtype)
    return _rms_norm(x, gain, float(eps))[0].to(dtype)


def silu_gate(gate: Tensor, x: Tensor) -> Tensor:
    """silu(gate) · x, for tensors of one shape."""
    return _silu_gate(gate, x)[0].to(x.dtype) if is_native(x) else F.silu(gate) * x


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class RMSNorm(eager.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.w, self.eps)


class SwiGLU(eager.SwiGLU):
    def forward(self, x: Tensor) -> Tensor:
        return self.wo(silu_gate(self.w1(x), self.w2(x)))


def use_native_layers(model: nn.Module) -> None:
    """Turn each eager layer in `model` into its subclass here. Parameters and names stay."""
    native: dict[type, type] = {nn.Linear: Linear, eager.RMSNorm: RMSNorm, eager.SwiGLU: SwiGLU}
    for module in model.modules():
        module.__class__ = native.get(type(module), type(module))
