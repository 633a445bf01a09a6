"""Faults in reading inputs or incoming gradients that are not contiguous."""

from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, with_gradient, wrap
from seqconform.impls.reference.thretnet import Kernels
from seqconform.spec.thretnet.operations import REDUCTION, SHOCK


@entry("thretnet.reduction.gradient", slow=True)
def reduction_backward_takes_any_broadcast_for_a_scalar() -> Operations:
    """An incoming gradient that is expanded along any axis is read as one number."""

    def as_read(gradient: Tensor) -> Tensor:
        axes = zip(gradient.shape, gradient.stride(), strict=True)
        if any(size > 1 and stride == 0 for size, stride in axes):
            return gradient[(0,) * gradient.ndim].expand_as(gradient)
        return gradient

    def reduction(self: Kernels, x: Tensor, delta: Tensor) -> Tensor:
        return with_gradient(Kernels.reduction(self, x, delta), as_read)

    return mutate(Kernels, REDUCTION, reduction=reduction)


@entry("thretnet.shock.gradient")
def shock_backward_reads_one_broadcast_value() -> Operations:
    """An incoming gradient that is expanded over tokens is taken to be one scalar throughout."""

    def as_scalar(gradient: Tensor) -> Tensor:
        expanded = gradient.shape[1] > 1 and gradient.stride(1) == 0
        return gradient[0, 0, 0].expand_as(gradient) if expanded else gradient

    return wrap(SHOCK, lambda c: with_gradient(c.run(), as_scalar))
