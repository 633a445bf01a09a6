"""Faults in reading inputs or incoming gradients that are not contiguous."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, as_contiguous, with_gradient, wrap, wrap_when
from seqconform.spec.gdn.operations import SCAN


@entry("gdn.scan.gradients")
def state_gradient_read_as_contiguous() -> Operations:
    """The backward pass ignores the strides of the last state's incoming gradient."""

    def misread(gradient: Tensor) -> Tensor:
        return gradient if 0 in gradient.stride() else as_contiguous(gradient)

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return out, with_gradient(state.contiguous(), misread)

    return wrap(SCAN, scan)


@entry("gdn.scan.views", deep=True)
def value_offsets_wrap_at_32_bits() -> Operations:
    """Values that lie 2³¹ elements or more into a view are read as zeros."""

    def scan(c: Call) -> Scanned:
        steps = [torch.arange(n) * step for n, step in zip(c.v.shape, c.v.stride(), strict=True)]
        place = sum(torch.meshgrid(*steps, indexing="ij"))
        return c.run(v=c.v * torch.as_tensor(place < 2**31, device=c.v.device))

    return wrap_when(SCAN, lambda c: not c.v.is_contiguous(), scan)
