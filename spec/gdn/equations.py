"""The gated delta rule, token by token.

q, k [B,T,H,K]    v, out [B,T,G,V]    log_decay, beta [B,T,G]    state [B,G,K,V]

In `kda`, log_decay is [B,T,G,K].
"""

import itertools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from seqconform import Array, replaceable, sigmoid

Scanned: TypeAlias = tuple[Array, Array]
Scan: TypeAlias = Callable[..., Scanned]

_LINEAR = 40  # this far from zero, softplus is max(x, 0) to float64's last bit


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
def faded(log_decay: Array, state: Array) -> Array:
    """log_decay is [B,G,1], or [B,G,K] with one for each row of the state."""
    return np.exp(log_decay)[..., None] * state


@replaceable
def step(q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array) -> Scanned:
    """One token, with a query and a key for each value head. The read is not yet scaled."""
    state = faded(log_decay, state)
    written = beta[..., None] * (v - recall(state, k))
    state = state + k[..., :, None] * written[..., None, :]
    return recall(state, q), state


@replaceable
def scan(q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array) -> Scanned:
    heads, reads = key_heads(q.shape[2], v.shape[2]), []
    log_decay = log_decay.reshape(*beta.shape, -1)
    for t in range(q.shape[1]):
        token = q[:, t, heads], k[:, t, heads], v[:, t], log_decay[:, t], beta[:, t]
        read, state = step(*token, state)
        reads.append(read)
    return scale(q.shape[3], v.shape[3]) * np.stack(reads, axis=1), state


def packed(one_scan: Scan) -> Scan:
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


@replaceable
def slots_taken(slots: Array, pool_size: int) -> Array:
    """[N]: where each sequence's memory is, or −1 for padding."""
    return slots


def pooled(one_pack: Scan) -> Scan:
    """`one_pack` on the memories in a pool's slots. The reads of padding are given as zeros."""

    def in_slots(*arguments: Array) -> Scanned:
        *tokens, pool, slots, offsets = arguments
        slots = slots_taken(slots, len(pool))
        live, after = slots >= 0, pool.copy()
        out, last = one_pack(*tokens, pool[slots], offsets)
        after[slots[live]] = last[live]
        return np.where(live.repeat(np.diff(offsets))[:, None, None], out, 0), after

    return in_slots


@replaceable
def normalised(x: Array) -> Array:
    return x / np.sqrt(np.sum(x * x, axis=-1, keepdims=True) + 1e-6)


@replaceable
def softplus(x: Array) -> Array:
    far = abs(x.real) > _LINEAR
    return np.where(far, np.maximum(x, 0), np.log(1 + np.exp(np.where(far, 0, x))))


@replaceable
def log_decay_of(a: Array, a_log: Array, dt_bias: Array) -> Array:
    return -np.exp(a_log) * softplus(a + dt_bias)


@replaceable
def beta_of(b: Array) -> Array:
    return sigmoid(b)


def with_norm(inner: Scan) -> Scan:
    return lambda q, k, *others: inner(normalised(q), normalised(k), *others)


def with_gates(inner: Scan) -> Scan:
    def from_raw_gates(*arguments: Array) -> Scanned:
        q, k, v, a, b, a_log, dt_bias, *memory = arguments
        return inner(q, k, v, log_decay_of(a, a_log, dt_bias), beta_of(b), *memory)

    return from_raw_gates
