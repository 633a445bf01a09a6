"""The GPU's scan as one differentiable operator, into which no tracer looks."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import triton
from torch import Tensor

from seqconform.impls.compiled.checks import compute_dtype, needs_gradient
from seqconform.impls.compiled.prizma.gpu import chunked, token_loop
from seqconform.impls.compiled.prizma.gpu.tiling import Tiling, preferred_cells
from seqconform.spec.operation import bind_sizes
from seqconform.spec.prizma.operations import DECOUPLED_SCAN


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
    """`Kernels.scan`, or `Kernels.error_gated_scan`. Our kernel widens the 16-bit floats."""
    erase = torch.zeros_like(write) if erase is None else erase
    alpha = torch.ones_like(write) if alpha is None else alpha
    inputs = [q, k, v, write, erase, alpha, state]
    in_chunks = erase is write and not error_gated and chunked.suits(q, v)
    out, last, *_ = _scan(inputs, error_gated, in_chunks, needs_gradient(*inputs))
    return out, last


def _check(tensors: list[Tensor]) -> None:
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


def _check_device(q: Tensor) -> None:
    if not (q.is_cuda or triton.knobs.runtime.interpret):
        raise NotImplementedError(
            f"q is on {q.device}; the Triton scan needs CUDA tensors, or TRITON_INTERPRET=1"
        )


def _segments(length: int) -> int:
    """√T, which makes the checkpoints and one segment's history together smallest."""
    return math.ceil(torch.sym_sqrt(length))


def _plan(q: Tensor, v: Tensor, error_gated: bool) -> tuple[Tiling, tuple[int, int], Any]:
    batch, heads, length, keys = q.shape
    heads, values = batch * heads, v.shape[3]
    tiling = Tiling.choose(heads, values, keys, error_gated, preferred_cells())
    sizes = {"heads": heads, "length": length, "K": keys, "V": values, "ERROR_GATED": error_gated}
    sizes["interval"] = triton.cdiv(length, _segments(length))
    return tiling, tiling.grid(heads, values), sizes | tiling.options()


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [x.to(compute_dtype("an input", x)).contiguous() for x in tensors]


@contextlib.contextmanager
def _refusing_what_does_not_fit(sizes: Mapping[str, Any]) -> Iterator[None]:
    """The loads in flight take about 24 bytes of shared memory for each key, up to a power of 2."""
    try:
        yield
    except triton.OutOfResources as error:
        raise NotImplementedError(
            f"a memory of V={sizes['V']} by K={sizes['K']} is too wide for the Triton scan on this "
            f"GPU: it needs {error.required:,} of {error.name}, and the GPU has {error.limit:,}. "
            "Use narrower keys, or the reference"
        ) from None


def _by_token(inputs: list[Tensor], error_gated: bool, trains: bool) -> list[Tensor]:
    q, _, v, *_, state = wide = _widened(*inputs)
    _, grid, sizes = _plan(q, v, error_gated)
    out, last = v.new_empty(v.shape), state.new_empty(state.shape)
    checkpoints = state.new_empty(_segments(q.shape[2]), *state.shape) if trains else None
    with _refusing_what_does_not_fit(sizes):
        token_loop.forward[grid](*wide, out, last, checkpoints, **sizes)
    kept = [] if checkpoints is None else [checkpoints]
    return [out.to(inputs[2].dtype), last.to(inputs[-1].dtype), *kept]


def _back_by_token(given: list[Tensor], error_gated: bool) -> list[Tensor]:
    q, _, v, *_, d_last = given = _widened(*given)
    tiling, grid, sizes = _plan(q, v, error_gated)
    d_q, d_k = (q.new_empty(grid[1], *q.shape) for _ in range(2))
    d_v, *d_gates = (v.new_empty(v.shape) for _ in range(4))
    d_state = q.new_empty(d_last.shape)
    history = q.new_empty(math.prod(grid), sizes["interval"], tiling.cells)
    with _refusing_what_does_not_fit(sizes):
        token_loop.backward[grid](*given, d_q, d_k, d_v, *d_gates, d_state, history, **sizes)
    return [d_q.sum(0), d_k.sum(0), d_v, *(rows.sum(3) for rows in d_gates), d_state]


@torch.library.custom_op("seqconform::prizma_gpu_scan", mutates_args=())
def _scan(inputs: list[Tensor], error_gated: bool, in_chunks: bool, trains: bool) -> list[Tensor]:
    """The reads, the last state, and what to keep for the backward pass."""
    _check(inputs)
    _check_device(inputs[0])
    with torch.cuda.device_of(inputs[0]):
        if not in_chunks:
            return _by_token(inputs, error_gated, trains)
        results = chunked.forward(inputs)
        if not chunked.is_right(inputs[5], results[1]):
            results[:2] = _by_token(inputs, error_gated, False)
        return results


def _shapes(inputs: list[Tensor], error_gated: bool, in_chunks: bool, trains: bool) -> list[Tensor]:
    _check(inputs)
    _, _, v, *_, state = inputs
    results = [x.new_empty(x.shape) for x in (v, state)]
    if in_chunks:
        rows = (v.shape[0] * v.shape[1], v.shape[2], 1)
        return [*results, v.new_empty(rows, dtype=torch.float32), v.new_empty(*rows, chunked.CHUNK)]
    return results + _widened(state.new_empty(_segments(v.shape[2]), *state.shape)) * trains


@torch.library.custom_op("seqconform::prizma_gpu_scan_backward", mutates_args=())
def _backward(
    inputs: list[Tensor],
    kept: list[Tensor],
    cotangents: list[Tensor],
    error_gated: bool,
    in_chunks: bool,
) -> list[Tensor]:
    results = _shapes(inputs, error_gated, in_chunks, bool(kept))
    pairs = zip([*cotangents, *kept], results, strict=True)
    if any(x.shape != wanted.shape or x.device != wanted.device for x, wanted in pairs):
        raise ValueError("the cotangents and the kept tensors do not fit the scan's inputs")
    with torch.cuda.device_of(inputs[0]):
        found = chunked.backward(inputs, kept, *cotangents) if in_chunks else []
        if not (in_chunks and chunked.is_right(inputs[5], found[5])):
            if in_chunks or not kept:  # a graph that was exported without gradients keeps nothing
                kept = _by_token(inputs, error_gated, True)[2:]
            found = _back_by_token([*inputs[:-1], *kept, *cotangents], error_gated)
    return [gradient.to(x.dtype).contiguous() for gradient, x in zip(found, inputs, strict=True)]


def _save(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    tensors, *ctx.flags, _ = inputs
    ctx.save_for_backward(*tensors, *output[2:])
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)  # or each kept tensor would get its size in zeros


def _gradients(ctx: Any, d_outputs: list[Tensor | None]) -> tuple[Any, ...]:
    q, k, v, write, erase, alpha, state, *kept = ctx.saved_tensors
    pairs = zip((v, state), d_outputs, strict=False)
    cotangents = [torch.zeros_like(x) if d_x is None else d_x for x, d_x in pairs]
    found = _backward([q, k, v, write, erase, alpha, state], kept, cotangents, *ctx.flags)
    return found, None, None, None


_scan.register_fake(_shapes)
_backward.register_fake(lambda inputs, *_: [x.new_empty(x.shape) for x in inputs])
_scan.register_autograd(_gradients, setup_context=_save)
