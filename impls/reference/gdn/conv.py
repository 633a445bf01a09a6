"""`gdn.conv` and `gdn.packed_conv`, over any implementation of `prizma.causal_conv`.

Both ignore `has_bias`: where it is 0, the bias holds zeros.
"""

import torch
from torch import Tensor

from seqconform.impls.reference.gdn.arguments import Kernel, Results
from seqconform.impls.reference.gdn.layouts import packed
from seqconform.impls.reference.layers import widened


def conv(
    causal_conv: Kernel, x: Tensor, weight: Tensor, bias: Tensor, has_bias: int, history: Tensor
) -> Results:
    taps, kept = weight.shape[1], history.shape[2]
    if kept not in (taps - 1, taps):
        raise ValueError(f"history must hold {taps - 1} or {taps} inputs, not {kept}")
    if x.shape[1] == 0:
        return x.clone(), history.clone()
    out, _ = causal_conv(x, weight[:, None], bias, history[..., kept - (taps - 1) :].mT)
    newest = x[:, max(x.shape[1] - kept, 0) :].mT
    return out, torch.cat([history[..., newest.shape[2] :], newest], 2)


def packed_conv(
    causal_conv: Kernel,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    has_bias: int,
    history: Tensor,
    offsets: Tensor,
) -> Results:
    weight, bias = widened(weight), widened(bias)  # or their gradients would add up in 16 bits

    def batched(rows: Tensor, histories: Tensor) -> Results:
        return conv(causal_conv, rows, weight, bias, has_bias, histories)

    return packed(batched)(x, history, offsets)
