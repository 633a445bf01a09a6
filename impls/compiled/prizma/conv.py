"""The causal convolution with its bias and SiLU, in one pass."""

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import check_shapes
from seqconform.impls.compiled.layers import ROWS_PER_SUM, group_count
from seqconform.impls.compiled.operators import Operator
from seqconform.impls.compiled.prizma.library import OPERATIONS_LIBRARY


def _forward(inputs: Tensor, taps: Tensor, bias: Tensor) -> list[Tensor]:
    (batch, rows, width), count = inputs.shape, taps.shape[0]
    out = inputs.new_empty(batch, rows - count + 1, width)
    OPERATIONS_LIBRARY.call("conv_forward", inputs, taps, bias, out, *out.shape[:2], count, width)
    return [out]


def _backward(d_outputs: list[Tensor], inputs: Tensor, taps: Tensor, bias: Tensor) -> list[Tensor]:
    (d_out,), (count, width) = d_outputs, taps.shape
    d_inputs = torch.empty_like(inputs)
    d_weights = taps.new_zeros(group_count(d_out), count + 1, width)
    OPERATIONS_LIBRARY.call(
        "conv_backward",
        d_out,
        *(inputs, taps, bias, torch.empty_like(d_out), d_inputs, d_weights),
        *(*d_out.shape[:2], count, width, ROWS_PER_SUM),
    )
    return [d_inputs, d_weights[:, :-1].sum(0), d_weights[:, -1].sum(0)]


CONV = Operator("prizma_conv", _forward, _backward)


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
    sizes = check_shapes(
        x=(x, "B T D"), weight=(weight, "D one W"), bias=(bias, "D"), history=(history, "B P D")
    )
    if sizes["one"] != 1 or sizes["P"] != sizes["W"] - 1:
        raise ValueError(
            f"weight has shape {list(weight.shape)}, but after a history of {sizes['P']} rows it "
            f"must be {[sizes['D'], 1, sizes['P'] + 1]}"
        )
    inputs = torch.cat([history, x], dim=1)
    (out,) = CONV(inputs, weight[:, 0].T, bias)
    return out.to(x.dtype), inputs[:, sizes["T"] :].clone()
