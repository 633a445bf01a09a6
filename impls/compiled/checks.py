"""What a wrapper establishes about its tensors before compiled code reads their memory."""

from contextvars import ContextVar

import torch
from torch import Tensor

from seqconform.impls.compiled.native import is_shapes_only

ENGINE_RUNS = ContextVar("engine_runs", default=False)  # see engine.py
_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def compute_dtype(name: str, tensor: Tensor) -> torch.dtype:
    """The dtype that arithmetic on `tensor` uses: float32 for the 16-bit floats."""
    if tensor.dtype not in _FLOATS:
        raise TypeError(f"{name} must be a float tensor, but is {tensor.dtype}")
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def is_native(x: Tensor) -> bool:
    """Whether kernels take x. A tracer gets torch's operators instead, which it can fuse."""
    return x.is_cpu and not (torch.compiler.is_compiling() or ENGINE_RUNS.get())


def check_shapes(**tensors: tuple[Tensor | None, str]) -> dict[str, int]:
    """Check `name=(tensor, "B T D")` pairs against each other, and return the size of each axis.

    The tensors must be floats on the CPU that share a compute dtype. None is skipped.
    """
    sizes: dict[str, int] = {}
    dtype = None
    for name, (tensor, layout) in tensors.items():
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, but is a {type(tensor).__name__}")
        if not tensor.is_cpu:
            raise NotImplementedError(
                f"{name} is on {tensor.device}, but the compiled implementation runs on the CPU "
                "only; the reference runs on any device"
            )
        dtype = dtype or compute_dtype(name, tensor)
        if compute_dtype(name, tensor) != dtype:
            raise TypeError(f"{name} is {tensor.dtype}, but the inputs before it use {dtype}")
        axes, shape = layout.split(), tensor.shape
        if len(axes) != len(shape) or any(
            sizes.setdefault(axis, size) != size for axis, size in zip(axes, shape, strict=True)
        ):
            wanted = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in axes)
            raise ValueError(f"{name} has shape {list(shape)}, not [{wanted}]")
    return sizes


def require_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, not {list(shape)}")


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in tensors
    )


def check_indices(name: str, indices: Tensor, size: int) -> None:
    """Require a short list of indices to lie in [0, size), before a kernel follows them."""
    if indices.is_floating_point():
        raise TypeError(f"{name} must hold integers, but is {indices.dtype}")
    if is_shapes_only() or not (values := indices.tolist()):
        return
    for extreme in (min(values), max(values)):
        if not 0 <= extreme < size:
            raise ValueError(f"{name} holds the index {extreme}, outside 0 to {size - 1}")
