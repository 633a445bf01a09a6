"""Common mistakes, most of them the convention of some other library. A report names a match."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from seqconform import Array, Departure
from seqconform.spec.gdn.equations import Scanned, key_heads, recall, scale, step

Step: TypeAlias = Callable[..., Scanned]


def _reading_first(right: Step, q: Array, *others: Array) -> Scanned:
    return recall(others[-1], q), right(q, *others)[1]


def _decaying_last(
    right: Step, q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array
) -> Scanned:
    read, state = right(q, k, v, 0 * log_decay, beta, state)
    return np.exp(log_decay)[..., None] * read, np.exp(log_decay)[..., None, None] * state


def _erasing_undecayed(
    right: Step, q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array
) -> Scanned:
    lost = (1 - np.exp(log_decay))[..., None] * recall(state, k)
    return right(q, k, v - lost, log_decay, beta, state)


def _unit(x: Array) -> Array:
    return x / np.sqrt(np.sum(x * x, -1, keepdims=True) + 1e-6)


DEPARTURES = (
    Departure(
        "value head g uses key head g % H, not g // (G/H)",
        {key_heads: lambda _, heads, value_heads: np.arange(value_heads) % heads},
    ),
    Departure("the reads are not divided by √K", {scale: lambda *_: 1.0}),
    Departure("the reads are divided by √K twice", {scale: lambda _, keys, values: 1 / keys}),
    Departure("the reads are divided by √V, not √K", {scale: lambda _, keys, values: values**-0.5}),
    Departure("each token reads before its own write, not after it", {step: _reading_first}),
    Departure("the memory decays after the write, not before it", {step: _decaying_last}),
    Departure("Sᵀk is taken from the memory before it decays", {step: _erasing_undecayed}),
    Departure(
        "the queries and keys are normalised, not used as they are",
        {step: lambda right, q, k, *others: right(_unit(q), _unit(k), *others)},
    ),
    Departure(
        "beta passes through a sigmoid, and is not used as it is",
        {step: lambda right, *x: right(*x[:4], 1 / (1 + np.exp(-x[4])), x[5])},
    ),
)
