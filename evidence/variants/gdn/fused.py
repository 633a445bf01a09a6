"""Chunks as GPU kernels take them: sums in float32, and every factor of a product stored narrow.

The backward pass is written out, and finds the gradient of the running sum of log decays first.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.variants.gdn.driver import Scanned, in_chunks
from evidence.variants.gdn.plain import solved
from evidence.variants.narrow_products import TF32, on_tensor_cores


def _stored(dtype: torch.dtype, x: Tensor) -> Tensor:
    return x.to(dtype).float()


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(3, keepdim=True)


def _forward(dtype: torch.dtype, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The reads, the last state, and what the backward pass needs."""
    q, k, v, g, beta, state = inputs
    narrow = functools.partial(_stored, dtype)
    sums = g.cumsum(2) * math.log2(math.e)
    fade = (sums - sums.mT).exp2().tril()
    entering, leaving = sums.exp2(), (sums[:, :, -1:] - sums).exp2()
    inverse = narrow(solved((k @ k.mT * fade * beta).tril(-1)))
    w, u = (narrow(inverse @ narrow(x)) for x in (k * beta * entering, v * beta))
    start = narrow(state)
    new = u - w @ start
    last = state * entering[:, :, -1:] + k.mT @ narrow(new * leaving)
    out = (q @ start * entering + narrow(q @ k.mT * fade) @ narrow(new)) * q.shape[3] ** -0.5
    return out, last, q, k, v, beta, fade, entering, leaving, inverse, w, start, narrow(new)


def _backward(dtype: torch.dtype, d_out: Tensor, d_last: Tensor, *kept: Tensor) -> Any:
    q, k, v, beta, fade, entering, leaving, inverse, w, start, new = kept
    narrow = functools.partial(_stored, dtype)
    scale, whole, d_end, scores = q.shape[3] ** -0.5, entering[:, :, -1:], narrow(d_last), q @ k.mT
    # Through the reads and the last state.
    d_new = narrow(narrow(narrow(scores * fade * scale).mT @ d_out) + k @ d_end * leaving)
    d_state = d_last * whole + narrow(q * entering).mT @ d_out * scale - w.mT @ d_new
    d_q, d_k = d_out @ start.mT * entering * scale, new @ d_end.mT * leaving
    d_sums = _dot(d_q, q) - _dot(d_k, k)
    d_whole = (_dot(start, d_end) * whole).sum(2) + _dot(d_k, k).sum(2)
    d_scores = d_out @ new.mT * fade * scale
    d_q, d_k = d_q + narrow(d_scores) @ k, narrow(d_k + narrow(d_scores).mT @ q)
    # Through w and u, and then through the inverse.
    d_w, erasing = narrow(-d_new @ start.mT), k * beta * entering
    d_erasing, d_written = inverse.mT @ d_w, inverse.mT @ d_new
    d_inverse = (d_w @ narrow(erasing).mT + d_new @ narrow(v * beta).mT).tril(-1)
    d_overlaps = narrow(-(inverse.mT @ narrow(narrow(d_inverse) @ inverse.mT) * fade).tril(-1))
    d_rated = d_erasing * entering + d_overlaps @ k  # of k · beta
    d_k = d_k + narrow(d_rated * beta + d_overlaps.mT @ narrow(k * beta))
    d_spans = d_scores * scores + d_overlaps * (k @ k.mT * beta)  # of sums − sumsᵀ
    d_sums += _dot(d_erasing, erasing) + (d_spans.sum(3) - d_spans.sum(2))[..., None]
    d_sums[:, :, -1] += d_whole
    d_g, d_beta = d_sums.flip(2).cumsum(2).flip(2), _dot(d_rated, k) + _dot(d_written, v)
    return d_q, d_k, d_written * beta, d_g, d_beta, d_state


def _in_fused_chunks(passes: Operations) -> Operations:
    class Chunk(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, dtype: torch.dtype, *inputs: Tensor) -> Scanned:
            out, last, *kept = passes["forward"](dtype, *inputs)
            ctx.dtype = dtype
            ctx.save_for_backward(*kept)
            return out, last

        @staticmethod
        def backward(ctx: Any, *d_outputs: Tensor) -> Any:
            return None, *passes["backward"](ctx.dtype, *d_outputs, *ctx.saved_tensors)

    return in_chunks(Chunk.apply, 64, stores=True)


@entry()
def fused_chunks() -> Operations:
    """Chunks of 64 that store the inverse, w, u, the new values and a state's copy in v's dtype."""
    return _in_fused_chunks({"forward": _forward, "backward": _backward})


@entry(dtypes=TF32)
def fused_tf32() -> Operations:
    """`fused_chunks` with TF32 products in both passes."""
    return _in_fused_chunks(on_tensor_cores({"forward": _forward, "backward": _backward}))
