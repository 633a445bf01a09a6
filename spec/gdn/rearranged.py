"""The rule as fast kernels compute it: a triangular system for each chunk of tokens.

The grader runs these only to learn how such forms round.
"""

import functools
from collections.abc import Callable

import numpy as np

from seqconform import Array
from seqconform.spec.gdn.equations import Scanned, key_heads, scale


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


def in_chunks(
    size: int,
    inverted: Callable[[Array], Array],
    spans: Callable[[Array], Array],
    *arguments: Array,
) -> Scanned:
    q, k, v, log_decay, beta, state = arguments
    heads, reads = key_heads(q.shape[2], v.shape[2]), []
    q = scale(q.shape[3], v.shape[3]) * q
    by_token = q[:, :, heads], k[:, :, heads], v, log_decay[..., None], beta[..., None]
    for start in range(0, v.shape[1], size):
        # Each is [B,G,C,·].
        q, k, v, log_decay, beta = (x[:, start : start + size].swapaxes(1, 2) for x in by_token)
        kept, fade = np.exp(log_decay.cumsum(2)), np.exp(spans(log_decay)) * np.tri(k.shape[2])
        inverse = inverted((beta * k) @ k.mT * (fade * np.tri(k.shape[2], k=-1)))
        written = inverse @ (beta * v) - inverse @ (beta * kept * k) @ state
        reads.append((kept * q) @ state + q @ k.mT * fade @ written)
        state = kept[:, :, -1:] * state + (fade[:, :, -1, :, None] * k).mT @ written
    return np.concatenate(reads, axis=2).swapaxes(1, 2), state


# Most kernels are the first. The second has the longest usual chunk, and float32's typical error.
CHUNKED = (
    functools.partial(in_chunks, 64, by_substitution, by_differences),
    functools.partial(in_chunks, 256, at_once, off_by(2.0**-25)),
)
