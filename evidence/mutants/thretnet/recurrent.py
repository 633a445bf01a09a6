"""Faults in the recurrent form, the frozen read and the head norm, and between the forms."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.tools import mutate, wrap
from seqconform.impls.reference.thretnet import Kernels
from seqconform.impls.reference.thretnet.retention import DECAYS
from seqconform.spec.thretnet.operations import (
    FROZEN_READ,
    HEAD_NORM,
    PARALLEL_RETENTION,
    RECURRENT_RETENTION,
)

Recurred = tuple[Tensor, Tensor, Tensor]


def with_results(change: Callable[..., Recurred]) -> Operations:
    return wrap(RECURRENT_RETENTION, lambda c: change(*c.run()))


def _with_both_forms(changed: Operations) -> Operations:
    return {**mutate(Kernels, PARALLEL_RETENTION, RECURRENT_RETENTION, HEAD_NORM), **changed}


@entry("thretnet.recurrent.decay")
def heads_decay_in_reverse() -> Operations:
    """Head 0 has the slowest decay."""
    return mutate(Kernels, RECURRENT_RETENTION, decays=DECAYS[::-1])


@entry("thretnet.recurrent.split")
def long_call_forgets_state() -> Operations:
    """A call of more than one token starts from an empty bank."""

    return wrap(RECURRENT_RETENTION, lambda c: c.run(count=c.count * (c.length == 1)))


@entry("thretnet.recurrent.equation")
def count_of_first_row() -> Operations:
    """All rows start from the first row's count."""
    return wrap(RECURRENT_RETENTION, lambda c: c.run(count=c.count[:1].expand_as(c.count)))


@entry("thretnet.recurrent.equation")
def count_saturates() -> Operations:
    """The returned count stops at 256, as it would in bfloat16."""
    return with_results(lambda read, state, count: (read, state, count.clamp(max=256)))


@entry("thretnet.recurrent.equation")
def count_with_epsilon() -> Operations:
    """1e-3 is added to the starting count to keep its root's gradient finite."""
    return wrap(RECURRENT_RETENTION, lambda c: c.run(count=c.count + 1e-3))


@entry("thretnet.frozen.equation")
def frozen_bank_decays() -> Operations:
    """A finished bank goes on fading while it is read."""

    return wrap(
        FROZEN_READ, lambda c: c.q @ c.state * RIGHT.fade(torch.arange(c.length)[:, None], c.q)
    )


@entry("thretnet.head-norm.equation", "thretnet.forms.gap")
def head_norm_epsilon_too_small() -> Operations:
    """The head norm's epsilon is 1e-6."""
    return _with_both_forms(mutate(Kernels, HEAD_NORM, rms_epsilon=1e-6))


@entry("thretnet.head-norm.equation")
def head_norm_epsilon_as_floor() -> Operations:
    """Epsilon is a floor under the mean square instead of being added to it."""
    return wrap(
        HEAD_NORM, lambda c: c.read * c.read.square().mean(-1, keepdim=True).clamp(min=1e-5).rsqrt()
    )


@entry("thretnet.head-norm.equation")
def head_norm_centres() -> Operations:
    """The head norm subtracts the mean, as a group norm does."""
    return wrap(HEAD_NORM, lambda c: F.layer_norm(c.read, (48,)))


@entry("thretnet.forms.gap")
def forms_made_identical() -> Operations:
    """The parallel form has no score mass, so it equals the recurrent one."""
    return _with_both_forms(mutate(Kernels, PARALLEL_RETENTION, mass_range=(1.0, 1.0)))


@entry("thretnet.forms.limit")
def mass_keeps_its_sign() -> Operations:
    """The score mass has the sign of the scores' sum, which no norm removes."""

    def score_mass(self: Kernels, scores: Tensor) -> Tensor:
        return RIGHT.score_mass(scores).copysign(scores.detach().sum(-1, keepdim=True))

    return _with_both_forms(mutate(Kernels, PARALLEL_RETENTION, score_mass=score_mass))
