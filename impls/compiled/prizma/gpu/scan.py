"""Launches the Triton scan and gives it a gradient."""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from impls.compiled.checks import compute_dtype, needs_gradient
from impls.compiled.prizma.gpu import token_loop
from impls.compiled.prizma.gpu.tiling import Tiling, preferred_cells
from spec.operation import bind_sizes
from spec.prizma.operations import DECOUPLED_SCAN


def fused_scan(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    write: Tensor,
    erase: Tensor | None,
    alpha: Tensor | None,
    state: Tensor,
    *,
    error_gated: bool = False,
) -> tuple[Tensor, Tensor]:
    """`Kernels.scan`, or `Kernels.error_gated_scan`. The 16-bit floats are computed in float32."""
    erase = torch.zeros_like(write) if erase is None else erase
    alpha = torch.ones_like(write) if alpha is None else alpha
    given = (q, k, v, write, erase, alpha, state)
    dtype = _check(given)
    _check_device(q)
    inputs = [tensor.to(dtype).contiguous() for tensor in given]
    if needs_gradient(*inputs):
        out, last = _Scan.apply(error_gated, *inputs)  # type: ignore[no-untyped-call]
    else:
        out, last = _forward(inputs, error_gated, None, q.shape[2])
    return out.to(v.dtype), last.to(state.dtype)


def _check(tensors: tuple[Tensor, ...]) -> torch.dtype:
    """A kernel trusts the shapes and the device, so a misfit would read foreign memory."""
    sizes: dict[str, int] = {}
    q = tensors[0]
    for value, tensor in zip(DECOUPLED_SCAN.inputs, tensors, strict=True):
        sizes = bind_sizes(value, tuple(tensor.shape), sizes)
        if tensor.device != q.device:
            raise ValueError(f"{value.name} is on {tensor.device}, but q is on {q.device}")
        if compute_dtype(value.name, tensor) != compute_dtype("q", q):
            raise TypeError(f"{value.name} is {tensor.dtype}, but q is {q.dtype}")
    if empty := [axis for axis, size in sizes.items() if size == 0]:
        raise ValueError(f"every axis needs at least one element, but {empty[0]} has none")
    return compute_dtype("q", q)


def _check_device(q: Tensor) -> None:
    if not (q.is_cuda or triton.knobs.runtime.interpret):
        raise NotImplementedError(
            f"q is on {q.device}; the Triton scan needs CUDA tensors, or TRITON_INTERPRET=1"
        )


def checkpoint_interval(length: int) -> int:
    """√T, which makes the checkpoints and one segment's history together smallest."""
    return math.isqrt(length - 1) + 1


def _plan(q: Tensor, v: Tensor, error_gated: bool) -> tuple[Tiling, tuple[int, int], Any]:
    batch, heads, length, keys = q.shape
    heads, values = batch * heads, v.shape[3]
    tiling = Tiling.choose(heads, values, keys, error_gated, preferred_cells())
    sizes = {"heads": heads, "length": length, "K": keys, "V": values, "ERROR_GATED": error_gated}
    return tiling, tiling.grid(heads, values), sizes | tiling.options()


def _forward(
    inputs: Any, error_gated: bool, checkpoints: Tensor | None, interval: int
) -> tuple[Tensor, Tensor]:
    q, _, v, *_, state = inputs
    _, grid, sizes = _plan(q, v, error_gated)
    out, last = v.new_empty(v.shape), state.new_empty(state.shape)
    with torch.cuda.device_of(q):
        token_loop.forward[grid](*inputs, out, last, checkpoints, interval=interval, **sizes)
    return out, last


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, error_gated: bool, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        *per_token, state = inputs
        length = inputs[0].shape[2]
        ctx.error_gated, ctx.interval = error_gated, checkpoint_interval(length)
        checkpoints = state.new_empty(triton.cdiv(length, ctx.interval), *state.shape)
        ctx.save_for_backward(*per_token, checkpoints)
        return _forward(inputs, error_gated, checkpoints, ctx.interval)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        q, _, v, *_ = saved
        tiling, grid, sizes = _plan(q, v, ctx.error_gated)
        d_q, d_k = (q.new_empty(grid[1], *q.shape) for _ in range(2))
        d_v, *d_gates = (v.new_empty(v.shape) for _ in range(4))
        d_state = q.new_empty(d_last.shape)
        history = q.new_empty(math.prod(grid), ctx.interval, tiling.cells)
        cotangents = (d_out.contiguous(), d_last.contiguous())
        results = (d_q, d_k, d_v, *d_gates, d_state)
        with torch.cuda.device_of(q):
            token_loop.backward[grid](
                *saved, *cotangents, *results, history, interval=ctx.interval, **sizes
            )
        return None, d_q.sum(0), d_k.sum(0), d_v, *(rows.sum(3) for rows in d_gates), d_state
