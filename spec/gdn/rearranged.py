"""The rule as fast kernels compute it: a triangular system for each chunk of tokens.

The grader runs these to learn how such forms round, and in float64 to save time on large cases.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from seqconform import Array
from seqconform.spec.gdn.equations import Scanned, key_heads, scale, scan

Fading: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Array]]
"""From a chunk's log decays, probes [2,B,G,C,K] and keys [B,G,C,K]: at [t,s] of [2,B,G,C,C], probe
t times what is left of key s by then, and what is left of each key at the chunk's end."""

_QUICK_CHUNK, _LEAST_WORK = 32, 2**21  # tokens; tokens times the values of their state
_STEEPEST = -1e4  # a running sum cannot take −inf, so right kernels stop short of it


def by_substitution(lower: Array) -> Array:
    """(I + lower)⁻¹ in float32 itself, a row at a time. Near beta = 2 the rows' sums cancel."""
    narrow = np.asarray(lower).astype(np.complex64 if np.iscomplexobj(lower) else np.float32)
    inverse = 0 * narrow + np.eye(lower.shape[-1], dtype=np.float32)
    for t in range(1, lower.shape[-1]):
        inverse[..., t : t + 1, :t] = -narrow[..., t : t + 1, :t] @ inverse[..., :t, :t]
    return 0 * lower + inverse


def at_once(lower: Array) -> Array:
    return 1.0 * np.linalg.inv(np.eye(lower.shape[-1]) + lower)


def by_differences(log_decay: Array) -> Array:
    """[..., C, 1] to [..., C, C]: at [t,s], the log decay from token s to a later t, or else 0."""
    sums = log_decay.cumsum(-2)
    return (sums - sums.mT) * np.tri(sums.shape[-2])


def off_by(share: float) -> Callable[[Array], Array]:
    """`by_differences`, with an error of just this share of the running sum.

    After a steep decay one such error decides a result, and left to chance it may be near zero.
    """

    def spans(log_decay: Array) -> Array:
        earlier = np.tri(log_decay.shape[-2], k=-1)
        return (log_decay * earlier).cumsum(-2) + share * log_decay.cumsum(-2) * earlier

    return spans


def by_head(spans: Callable[[Array], Array]) -> Fading:
    def fading(log_decay: Array, probes: Array, k: Array) -> tuple[Array, Array]:
        fade = np.exp(spans(log_decay)) * np.tri(k.shape[2])
        return probes @ k.mT * fade, fade[:, :, -1, :, None] * k

    return fading


def by_channel(log_decay: Array, probes: Array, k: Array) -> tuple[Array, Array]:
    """Each channel's decay lies inside the product, so this takes a key at a time."""
    sums, columns = log_decay.cumsum(2), []
    for s in range(k.shape[2]):
        faded = probes[..., s:, :] * np.exp(sums[:, :, s:] - sums[:, :, s, None])
        above = np.zeros((*probes.shape[:3], s, 1))
        columns.append(np.concatenate([above, faded @ k[:, :, s, :, None]], axis=3))
    return np.concatenate(columns, axis=4), np.exp(sums[:, :, -1:] - sums) * k


def in_chunks(
    size: int, inverted: Callable[[Array], Array], fading: Fading, *arguments: Array
) -> Scanned:
    q, k, v, log_decay, beta, state = arguments
    heads, reads = key_heads(q.shape[2], v.shape[2]), []
    q = scale(q.shape[3], v.shape[3]) * q
    log_decay = np.where(log_decay.real < _STEEPEST, _STEEPEST, log_decay).reshape(*beta.shape, -1)
    by_token = q[:, :, heads], k[:, :, heads], v, log_decay, beta[..., None]
    for start in range(0, v.shape[1], size):
        # Each is [B,G,C,·].
        q, k, v, log_decay, beta = (x[:, start : start + size].swapaxes(1, 2) for x in by_token)
        kept = np.exp(log_decay.cumsum(2))
        (scores, overlaps), leaving = fading(log_decay, np.stack([q, beta * k]), k)
        inverse = inverted(np.where(np.tri(k.shape[2], k=-1), overlaps, 0))
        written = inverse @ (beta * v) - inverse @ (beta * kept * k) @ state
        reads.append((kept * q) @ state + scores @ written)
        state = kept[:, :, -1, :, None] * state + leaving.mT @ written
    return np.concatenate(reads, axis=2).swapaxes(1, 2), state


# Most kernels are the first. The second has the longest usual chunk, and float32's typical error.
CHUNKED = (
    functools.partial(in_chunks, 64, by_substitution, by_head(by_differences)),
    functools.partial(in_chunks, 256, at_once, by_head(off_by(2.0**-25))),
)
CHUNKED_BY_CHANNEL = (functools.partial(in_chunks, 64, by_substitution, by_channel),)


def quick_scan(*arguments: Array) -> Scanned:
    """In float64, a large case in chunks gives `scan`'s results to 1e-8. A test holds that."""
    length, state = arguments[0].shape[1], arguments[-1]
    if length < 4 or length * state.size < _LEAST_WORK:
        return scan(*arguments)
    return in_chunks(_QUICK_CHUNK, at_once, by_head(by_differences), *arguments)
