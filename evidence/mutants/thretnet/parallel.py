"""Faults in the decayed sum and in the parallel form of retention."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.tools import Call, mutate, wrap
from seqconform.impls.reference.thretnet import Kernels
from seqconform.impls.reference.thretnet.retention import DECAYS
from seqconform.spec.thretnet.operations import DECAYED_SUM, PARALLEL_RETENTION


def with_score_mass(mass: Callable[[Tensor], Tensor]) -> Operations:
    return mutate(Kernels, PARALLEL_RETENTION, score_mass=lambda self, scores: mass(scores))


def _absolute(scores: Tensor) -> Tensor:
    return scores.detach().abs().sum(-1, keepdim=True)


@entry("thretnet.parallel.decay")
def decay_as_exponential() -> Operations:
    """The decay is exp(−2^−(5+h)), which agrees to first order."""
    return mutate(Kernels, PARALLEL_RETENTION, decays=[math.exp(decay - 1) for decay in DECAYS])


@entry("thretnet.decayed-sum.equation")
def chunk_written_without_decay() -> Operations:
    """A chunk of 64 tokens enters the state with no decay within it."""

    def decay_mask(self: Kernels, q: Tensor) -> Tensor:
        time = torch.arange(q.shape[2])
        return self.fade(time[:, None] - torch.where(time[:, None] > time | 63, time | 63, time), q)

    return mutate(Kernels, DECAYED_SUM, decay_mask=decay_mask)


@entry("thretnet.decayed-sum.equation")
def old_tokens_dropped() -> Operations:
    """Tokens more than 256 back are left out."""
    return mutate(Kernels, DECAYED_SUM, decay_mask=lambda self, q: RIGHT.decay_mask(q).triu(-256))


@entry("thretnet.parallel.equation")
def faint_tokens_dropped() -> Operations:
    """Tokens that have faded below 1e-3 are left out."""
    return mutate(
        Kernels,
        PARALLEL_RETENTION,
        decay_mask=lambda self, q: F.threshold(RIGHT.decay_mask(q), 1e-3, 0),
    )


@entry("thretnet.decayed-sum.equation")
def decay_split_overflows() -> Operations:
    """The decay is γ^t times γ^−j in float16's range, which ends after 350 tokens."""

    def decay_mask(self: Kernels, q: Tensor) -> Tensor:
        left = self.fade(torch.arange(q.shape[2])[:, None], q)
        return (left * (1 / left).clamp(max=65504).mT).tril()

    return mutate(Kernels, DECAYED_SUM, decay_mask=decay_mask)


@entry("thretnet.parallel.direction")
def own_token_unread() -> Operations:
    """A token reads only those before it."""
    return mutate(Kernels, PARALLEL_RETENTION, scores=lambda self, *x: RIGHT.scores(*x).tril(-1))


@entry("thretnet.parallel.direction")
def mass_per_value_channel() -> Operations:
    """The stabilising divisor differs from one value channel to the next."""

    def parallel_retention(c: Call) -> Tensor:
        scores = RIGHT.scores(c.q, c.k, RIGHT.normalised(RIGHT.decay_mask(c.q)))
        return scores @ c.v / (scores.abs() @ c.v.abs()).detach().clamp(min=1)

    return wrap(PARALLEL_RETENTION, parallel_retention)


@entry("thretnet.parallel.mass")
def no_score_mass() -> Operations:
    """The recurrent form's read is served in place of the parallel one's."""
    return with_score_mass(lambda scores: torch.ones(()))


@entry("thretnet.parallel.equation")
def mass_without_ceiling() -> Operations:
    """The score mass is not clamped at 5e4."""
    return with_score_mass(lambda scores: _absolute(scores).clamp(min=1))


@entry("thretnet.parallel.equation")
def mass_without_floor() -> Operations:
    """A score mass below 1 is used as it is."""
    return with_score_mass(lambda scores: _absolute(scores).clamp(1e-6, 5e4))


@entry("thretnet.parallel.equation")
def mass_of_far_scores_cancels() -> Operations:
    """Scores from earlier chunks of 64 are summed before their size is taken."""

    def mass(scores: Tensor) -> Tensor:
        chunk = torch.arange(scores.shape[-1]) // 64
        near = scores * (chunk[:, None] == chunk)
        return (_absolute(near) + _absolute((scores - near).sum(-1, keepdim=True))).clamp(1, 5e4)

    return with_score_mass(mass)


@entry("thretnet.parallel.equation")
def count_left_out() -> Operations:
    """The scores are not divided by the root of the decayed count."""
    return mutate(Kernels, PARALLEL_RETENTION, normalised=lambda self, mask: mask)
