"""Faults in reading inputs or incoming gradients that are not contiguous."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.scan import values_in_storage_order
from evidence.mutants.tools import Call, Scanned, with_gradient, wrap
from seqconform.spec.prizma.operations import (
    ADDITIVE_SCAN,
    CAUSAL_CONV,
    DELTA_SCAN,
    WINDOW_ATTENTION,
)


@entry("prizma.delta-scan.views")
def strides_ignored() -> Operations:
    """Values are read in storage order, as by a kernel that assumes contiguous inputs."""
    return wrap(DELTA_SCAN, values_in_storage_order)


@entry("prizma.window.views")
def window_ignores_strides() -> Operations:
    """Values are read in storage order, as by a kernel that assumes contiguous inputs."""
    return wrap(WINDOW_ATTENTION, values_in_storage_order)


def _gathered(x: Tensor, offsets: Tensor) -> Tensor:
    """The elements at `offsets` from the start of x. Memory outside its storage reads as 0."""
    size = x.untyped_storage().nbytes() // x.element_size()
    places = offsets + int(x.storage_offset())
    found = x.detach().as_strided((size,), (1,), 0)[places.clamp(0, size - 1)]
    return found.masked_fill((places < 0) | (places >= size), 0)


@entry("prizma.conv.gradients")
def conv_backward_assumes_contiguous() -> Operations:
    """The convolution's backward pass ignores the strides of the incoming gradient.

    https://github.com/fla-org/flash-linear-attention/pull/871
    """

    def as_contiguous(gradient: Tensor) -> Tensor:
        offsets = torch.arange(gradient.numel(), device=gradient.device)
        return _gathered(gradient, offsets.view(gradient.shape))

    def answer(c: Call) -> tuple[Tensor, Tensor]:
        out, history = c.run()
        return with_gradient(out, as_contiguous), history

    return wrap(CAUSAL_CONV, answer)


@entry("prizma.conv.views", deep=True)
def conv_offsets_in_int32() -> Operations:
    """Offsets from the inputs' strides are int32, and wrap in a view that spans 2^31 elements.

    https://github.com/Dao-AILab/causal-conv1d/pull/114
    """

    def loaded(x: Tensor) -> Tensor:
        axes = list(zip(x.shape, x.stride(), strict=True))
        if not x.numel() or sum((size - 1) * stride for size, stride in axes) < 2**31:
            return x
        offsets = torch.zeros((), dtype=torch.int64, device=x.device)
        for size, stride in axes:
            offsets = offsets[..., None] + stride * torch.arange(size, device=x.device)
        wrapped = (offsets + 2**31) % 2**32 - 2**31
        return torch.where(wrapped == offsets, x, _gathered(x, wrapped))

    def answer(c: Call) -> Any:
        return c.run(**{name: loaded(x) for name, x in c.arguments.items()})

    return wrap(CAUSAL_CONV, answer)


@entry("prizma.additive-scan.gradients")
def scan_backward_skips_expanded_state_gradient() -> Operations:
    """A last-state gradient with a stride of 0, as `sum()` sends, is taken for an absent one."""

    def unless_expanded(gradient: Tensor) -> Tensor:
        axes = zip(gradient.shape, gradient.stride(), strict=True)
        expanded = any(size > 1 and stride == 0 for size, stride in axes)
        return torch.zeros_like(gradient) if expanded else gradient

    def answer(c: Call) -> Scanned:
        out, state = c.run()
        return out, with_gradient(state, unless_expanded)

    return wrap(ADDITIVE_SCAN, answer)
