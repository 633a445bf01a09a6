"""Token loops and chunks in the WY form, in float32 and with autograd's gradients."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.variants.gdn.driver import Scanned, in_chunks, with_packed
from evidence.variants.narrow_products import TF32, on_tensor_cores
from evidence.variants.numpy_floats import NUMPY_DTYPES


def one_token(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> Scanned:
    state = state * g.mT.exp()
    state = state + k.mT * (beta * (v - (state * k.mT).sum(2, keepdim=True)))
    return (state * (q.mT / math.sqrt(q.shape[3]))).sum(2, keepdim=True), state


@entry()
def token_loop() -> Operations:
    """The recurrence as it is written, without a matrix product."""
    return in_chunks(one_token, 1)


@entry(framework="numpy", dtypes=NUMPY_DTYPES)
def numpy_loop() -> Operations:
    """Token by token in float32 NumPy. It reads before it writes, and adds the write's share."""

    def scan(*inputs: Any) -> Any:
        q, k, v, g, beta, state = (x.astype(np.float32) for x in inputs)
        q, k = (x.repeat(v.shape[2] // x.shape[2], 2) for x in (q, k))
        out = np.empty_like(v)
        for t in range(v.shape[1]):
            query, key, alpha = q[:, t], k[:, t], np.exp(g[:, t, :, None])
            read, predicted = (alpha * np.einsum("bgk,bgkv->bgv", x, state) for x in (query, key))
            update = beta[:, t, :, None] * (v[:, t] - predicted)
            out[:, t] = read + (query * key).sum(2, keepdims=True) * update
            state = alpha[..., None] * state + key[..., None] * update[:, :, None]
        return (out * q.shape[3] ** -0.5).astype(inputs[2].dtype), state

    return with_packed(scan, np.concatenate)


def solved(lower: Tensor) -> Tensor:
    """(I + lower)⁻¹ for a strictly lower triangular matrix."""
    identity = torch.eye(lower.shape[-1], device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False, unitriangular=True)


def _substituted(lower: Tensor) -> Tensor:
    """`solved`, a row at a time."""
    identity = torch.eye(lower.shape[-1], device=lower.device)
    rows = lower[..., :0, :]
    for t, row in enumerate(lower.unbind(-2)):
        rows = torch.cat([rows, identity[t] - row[..., None, :t] @ rows], -2)
    return rows


def _exp_in_base_2(x: Tensor) -> Tensor:
    return (x * math.log2(math.e)).exp2()


def _chunk(
    invert: Callable[[Tensor], Tensor], exp: Callable[[Tensor], Tensor], *inputs: Tensor
) -> Scanned:
    q, k, v, g, beta, state = inputs
    q, sums = q * q.shape[3] ** -0.5, g.cumsum(2)
    whole = sums[:, :, -1:]
    fade = exp((sums - sums.mT).tril()).tril()  # above the diagonal it would overflow
    inverse = invert(((beta * k) @ k.mT * fade).tril(-1))
    # What each token would write to an empty memory, less what it erases of the incoming one.
    new = inverse @ (beta * v) - (inverse @ (beta * k * exp(sums))) @ state
    out = (q * exp(sums)) @ state + (q @ k.mT * fade) @ new
    return out, state * exp(whole) + (k * exp(whole - sums)).mT @ new


@entry()
def short_chunks() -> Operations:
    """Chunks of 16 with forward substitution, and exp2 in place of exp."""
    return in_chunks(functools.partial(_chunk, _substituted, _exp_in_base_2), 16)


@entry()
def chunks() -> Operations:
    """Chunks of 64 with a running sum of log decays and a triangular solve."""
    return in_chunks(functools.partial(_chunk, solved, torch.exp), 64)


@entry()
def long_chunks() -> Operations:
    """Chunks of 256, in which the running sum of log decays reaches −7,680."""
    return in_chunks(functools.partial(_chunk, solved, torch.exp), 256)


@entry(dtypes=TF32)
def tf32_products() -> Operations:
    """Chunks of 64 whose matrix products round their operands to TF32, forwards and backwards."""
    return on_tensor_cores(chunks.build())
