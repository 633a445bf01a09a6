"""Faults in the class-phase attention and in the selection among banks."""

import math
from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.tools import mutate, wrap
from seqconform.impls.reference.thretnet import Kernels
from seqconform.spec.thretnet.operations import CLASS_PHASE, SELECT_BANKS


def with_class_norm(normalise: Callable[[Tensor], Tensor]) -> Operations:
    return mutate(Kernels, CLASS_PHASE, class_coefficients=lambda self, x, w: normalise(x @ w.T))


@entry("thretnet.class-phase.unit")
def classes_by_softmax() -> Operations:
    """The coefficients sum to 1 instead of having length 1."""
    return with_class_norm(lambda a: a.softmax(-1))


@entry("thretnet.class-phase.equation")
def class_norm_with_added_epsilon() -> Operations:
    """The length has 1e-6 added to it instead of a floor."""
    return with_class_norm(lambda a: a / (a.norm(dim=-1, keepdim=True) + 1e-6))


@entry("thretnet.class-phase.equation")
def class_norm_without_floor() -> Operations:
    """Class scores of zero give NaN."""
    return with_class_norm(lambda a: a / a.norm(dim=-1, keepdim=True))


@entry("thretnet.class-phase.rotation")
def direction_ignored() -> Operations:
    """Both phases turn the same way."""
    return wrap(CLASS_PHASE, lambda c: c.run(direction=1))


@entry("thretnet.class-phase.equation")
def rotation_table_wraps() -> Operations:
    """The angles come from a table of 1024 positions, which wraps around."""
    return mutate(Kernels, CLASS_PHASE, angles=lambda self, at: RIGHT.angles(at.fmod(1024)))


@entry("thretnet.class-phase.equation")
def torchscale_frequencies() -> Operations:
    """The frequencies fall to 1e-4 in 15 steps, not in 16."""
    return mutate(Kernels, CLASS_PHASE, rotary_base=10_000 ** (16 / 15))


@entry("thretnet.selection.shares")
def null_bank_in_softmax() -> Operations:
    """The softmax has an extra entry, with score 0 and no value."""

    def shares(self: Kernels, scores: Tensor, visible: Tensor) -> Tensor:
        return RIGHT.shares(F.pad(scores, (0, 1)), F.pad(visible, (0, 1), value=True))[..., :-1]

    return mutate(Kernels, SELECT_BANKS, shares=shares)


@entry("thretnet.selection.invisible")
def invisible_bank_nearly_masked() -> Operations:
    """An invisible bank's score is −30, not minus infinity."""
    return mutate(
        Kernels, SELECT_BANKS, shares=lambda self, s, seen: s.where(seen, -30).softmax(-1)
    )


@entry("thretnet.selection.equation")
def softmax_overflows() -> Operations:
    """The softmax does not subtract the largest score."""

    def shares(self: Kernels, scores: Tensor, visible: Tensor) -> Tensor:
        return scores.exp() * visible / (scores.exp() * visible).sum(-1, keepdim=True)

    return mutate(Kernels, SELECT_BANKS, shares=shares)


@entry("thretnet.selection.own-norm")
def heads_share_one_norm() -> Operations:
    """A bank's eight heads are normalised together."""
    return mutate(
        Kernels,
        SELECT_BANKS,
        head_norm=lambda self, r: RIGHT.head_norm(r.flatten(-2)).view(r.shape),
    )


@entry("thretnet.selection.equation")
def selection_epsilon_too_small() -> Operations:
    """Within the selection, the head norm's epsilon is 1e-6."""
    return mutate(Kernels, SELECT_BANKS, rms_epsilon=1e-6)


@entry("thretnet.selection.equation")
def meta_scores_unscaled() -> Operations:
    """The meta scores are not divided by √32."""
    return mutate(
        Kernels,
        SELECT_BANKS,
        meta_scores=lambda self, *given: RIGHT.meta_scores(*given) * math.sqrt(32),
    )


@entry("thretnet.model.parallel", slow=True)
def stated_class_coefficients_unit_l1() -> Operations:
    """The class coefficients are divided by the sum of their magnitudes."""
    return mutate(
        Kernels, class_coefficients=lambda self, x, w: F.normalize(self.linear(x, w), p=1, dim=-1)
    )


@entry("thretnet.model.parallel")
def stated_banks_gated_by_sigmoids() -> Operations:
    """Each visible bank has a sigmoid gate of its own in place of a share of the softmax."""
    return mutate(Kernels, shares=lambda self, scores, visible: scores.sigmoid() * visible)
