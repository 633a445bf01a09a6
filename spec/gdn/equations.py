"""The gated delta rule, token by token.

q, k [B,T,H,K]    v, out [B,T,G,V]    log_decay, beta [B,T,G]    state [B,G,K,V]
"""

import itertools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from seqconform import Array, replaceable

Scanned: TypeAlias = tuple[Array, Array]


@replaceable
def key_heads(heads: int, value_heads: int) -> Array:
    """[G]: the query and key head of each value head."""
    return np.arange(value_heads) // (value_heads // heads)


@replaceable
def scale(key_width: int, value_width: int) -> float:
    return key_width**-0.5


def recall(state: Array, key: Array) -> Array:
    """Sᵀk"""
    return (key[..., None, :] @ state)[..., 0, :]


@replaceable
def step(q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array) -> Scanned:
    """One token, with a query and a key for each value head. The read is not yet scaled."""
    state = np.exp(log_decay)[..., None, None] * state
    written = beta[..., None] * (v - recall(state, k))
    state = state + k[..., :, None] * written[..., None, :]
    return recall(state, q), state


def scan(q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array) -> Scanned:
    heads, reads = key_heads(q.shape[2], v.shape[2]), []
    for t in range(q.shape[1]):
        token = q[:, t, heads], k[:, t, heads], v[:, t], log_decay[:, t], beta[:, t]
        read, state = step(*token, state)
        reads.append(read)
    return scale(q.shape[3], v.shape[3]) * np.stack(reads, axis=1), state


def packed(one_scan: Callable[..., Scanned]) -> Callable[..., Scanned]:
    """`one_scan` on each sequence of a pack, as a batch of one."""

    def each_sequence(*arguments: Array) -> Scanned:
        *tokens, states, offsets = arguments
        reads, last = [], []
        for n, (start, stop) in enumerate(itertools.pairwise(offsets)):
            state = states[n : n + 1]
            if start < stop:
                out, state = one_scan(*(x[None, start:stop] for x in tokens), state)
                reads.append(out[0])
            last.append(state)
        return np.concatenate(reads), np.concatenate(last)

    return each_sequence


packed_scan = packed(scan)
