"""Faults in shocks, butterflies, lifts and reductions."""

import math

from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.tools import Call, mutate, wrap
from seqconform.impls.reference.thretnet import Kernels
from seqconform.spec.thretnet.operations import BUTTERFLY, LIFT, REDUCTION, SHOCK


@entry("thretnet.shock.equation")
def shock_scales_first() -> Operations:
    """A shock scales and then adds."""
    return wrap(SHOCK, lambda c: c.x * (1 + c.scale) + c.offset)


@entry("thretnet.shock.equation")
def shock_factor_clamped() -> Operations:
    """A shock's factor cannot be negative."""
    return wrap(SHOCK, lambda c: c.run(scale=c.scale.clamp(min=-1)))


@entry("thretnet.butterfly.equation")
def butterfly_digits_wrap() -> Operations:
    """The stage digits start again at 0 instead of coming back down."""
    return mutate(Kernels, BUTTERFLY, stage_digits=(0, 1, 2, 3, 0, 1, 2))


@entry("thretnet.butterfly.reach")
def butterfly_skips_top_digit() -> Operations:
    """No stage has digit 3, so the four quarters never mix."""
    return mutate(Kernels, BUTTERFLY, stage_digits=(0, 1, 2, 2, 2, 1, 0))


@entry("thretnet.butterfly.equation")
def butterfly_blocks_transposed() -> Operations:
    """Each 4×4 delta is transposed."""
    return wrap(BUTTERFLY, lambda c: c.run(delta=c.delta.mT))


@entry("thretnet.butterfly.equation")
def butterfly_skips_small_stages() -> Operations:
    """A stage whose deltas are all below 0.01 is taken for the identity."""

    def butterfly(c: Call) -> Tensor:
        return c.run(delta=c.delta * (c.delta.abs().amax((1, 2, 3), keepdim=True) >= 0.01))

    return wrap(BUTTERFLY, butterfly)


@entry("thretnet.lift.orthonormal")
def lift_first_column_too_long() -> Operations:
    """The constant DCT column lacks its factor of 1/√2."""
    return mutate(Kernels, LIFT, lift_basis=RIGHT.lift_basis * [math.sqrt(2), 1, 1, 1])


@entry("thretnet.lift.orthonormal")
def lift_basis_to_four_places() -> Operations:
    """The basis is a table with four decimal places."""
    return mutate(Kernels, LIFT, lift_basis=RIGHT.lift_basis.round(4))


@entry("thretnet.lift.independent", "thretnet.lift.norm")
def lift_rescaled_as_a_whole() -> Operations:
    """One factor rescales all 64 groups."""

    def rescale(self: Kernels, lifted: Tensor, x: Tensor) -> Tensor:
        return F.normalize(lifted, dim=-1) * x.norm(dim=-1, keepdim=True)

    return mutate(Kernels, LIFT, rescale=rescale)


@entry("thretnet.lift.equation")
def lift_epsilon_too_large() -> Operations:
    """The rescaling's epsilon is 1e-8."""
    return mutate(Kernels, LIFT, lift_epsilon=1e-8)


@entry("thretnet.lift.equation")
def lift_without_epsilon() -> Operations:
    """The rescaling has no epsilon, so a group of zeros gives NaN."""
    return mutate(Kernels, LIFT, lift_epsilon=0.0)


@entry("thretnet.lift.equation")
def lift_always_rescaled() -> Operations:
    """lift_norm="at_init" is ignored."""
    return wrap(LIFT, lambda c: c.run(lift_norm="rescaled"))


@entry("thretnet.reduction.orthonormal")
def reduction_basis_unnormalised() -> Operations:
    """The basis is the plain cosines."""
    basis = RIGHT.reduction_basis
    return mutate(Kernels, REDUCTION, reduction_basis=basis / abs(basis).max(1, keepdims=True))


@entry("thretnet.reduction.equation")
def reduction_delta_reshaped() -> Operations:
    """The delta is read as [64,6,4], like a lift's."""
    return wrap(REDUCTION, lambda c: c.run(delta=c.delta.reshape(64, 6, 4).mT))


@entry("thretnet.reduction.independent")
def reduction_groups_strided() -> Operations:
    """A group is every 64th channel, not a run of six."""

    return wrap(REDUCTION, lambda c: c.run(x=c.x.unflatten(-1, (6, 64)).mT.flatten(-2)))
