"""Writing a bank, reading it, and choosing among the reads. Heads are [B,8,T,width]."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from seqconform.spec.departure import replaceable
from seqconform.spec.maths import detached, rms_norm, softmax
from seqconform.spec.tensor import Array
from seqconform.spec.thretnet.geometry import HEADS, META_WIDTH, RMS_EPSILON, SCORE_MASS_RANGE

Read: TypeAlias = Callable[[Array, Array, Array], Array]

GAMMA = 1 - 2.0 ** -(5 + np.arange(HEADS))
_QUERIES = 48


@replaceable
def decays() -> Array:
    return GAMMA


def decay_mask(queries: int, keys: int) -> Array:
    """[8,t,j]: γ^(t−j) where j ≤ t, and 0 elsewhere. The queries are at the last of the keys."""
    age = np.arange(keys - 1, -queries, -1)
    powers = np.where(age >= 0, decays()[:, None] ** np.abs(age), 0)
    return np.lib.stride_tricks.sliding_window_view(powers, keys, axis=1)[:, ::-1]


def by_queries(read: Read) -> Read:
    """`read`, on a few queries at a time, so that a long row's scores never all exist at once."""

    def in_turns(q: Array, k: Array, v: Array) -> Array:
        ends = range(_QUERIES, q.shape[2] + _QUERIES, _QUERIES)
        reads = [read(q[:, :, end - _QUERIES : end], k[:, :, :end], v[:, :, :end]) for end in ends]
        return np.concatenate(reads, axis=2)

    return in_turns


@by_queries
def decayed_sum(q: Array, k: Array, v: Array) -> Array:
    return (q @ k.mT * decay_mask(q.shape[2], k.shape[2])) @ v


def scores(q: Array, k: Array) -> Array:
    mask = decay_mask(q.shape[2], k.shape[2])
    return q @ k.mT * (mask / np.sqrt(mask.sum(-1, keepdims=True)))


@replaceable
def score_mass(s: Array) -> Array:
    return np.abs(s).sum(-1, keepdims=True).clip(*SCORE_MASS_RANGE)


@by_queries
def parallel_retention(q: Array, k: Array, v: Array) -> Array:
    s = scores(q, k)
    return s @ v / detached(score_mass(s))


def recurrent_retention(
    q: Array, k: Array, v: Array, state: Array, count: Array
) -> tuple[Array, Array, Array]:
    read, gamma = np.empty_like(v), decays()
    for t in range(q.shape[2]):
        kept = (gamma * np.sqrt(count))[..., None, None] * state
        count = gamma * count + 1
        state = (kept + k[:, :, t, :, None] * v[:, :, t, None, :]) / np.sqrt(count)[..., None, None]
        read[:, :, t : t + 1] = q[:, :, t : t + 1] @ state
    return read, state, count


@replaceable
def frozen_read(q: Array, state: Array) -> Array:
    return q @ state


def head_norm(read: Array) -> Array:
    return rms_norm(read, RMS_EPSILON)


@replaceable
def select_banks(
    reads: Array, visible: Array, query: Array, meta_key: Array
) -> tuple[Array, Array]:
    """Mix reads [B,T,N,8,48] into [B,T,384]; also return each bank's share [B,T,N]."""
    normalised = head_norm(reads).reshape(*visible.shape, -1)
    affinity = (normalised @ meta_key.T * query[..., None, :]).sum(-1) / np.sqrt(META_WIDTH)
    shares = softmax(np.where(visible, affinity, -np.inf))
    return (shares[..., None] * normalised).sum(-2), shares
