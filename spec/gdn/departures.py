"""Common mistakes, most of them the convention of some other library. A report names a match.

The grader tries a transposed state by itself, in every spec.
"""

import numpy as np

from seqconform import Array, Departure, Reading
from seqconform.spec.gdn.convolution import activation, conv
from seqconform.spec.gdn.equations import (
    Scan,
    Scanned,
    beta_of,
    faded,
    key_heads,
    log_decay_of,
    normalised,
    recall,
    scale,
    scan,
    slots_taken,
    softplus,
    step,
)


def scale_reading(spec: str, *operations: str) -> Reading:
    return Reading(
        id=f"{spec}.scale",
        point="The caller may set the scale of the reads",
        choice="They are divided by √K.",
        reason="That is the document's default, and most kernels'.",
        others={"one": "the reads are not divided by √K, since the queries come scaled."},
        operations=operations,
    )


def _reading_first(right: Scan, q: Array, *others: Array) -> Scanned:
    return recall(others[-1], q), right(q, *others)[1]


def _decaying_last(
    right: Scan, q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array
) -> Scanned:
    state = faded(log_decay, right(q, k, v, 0 * log_decay, beta, state)[1])
    return recall(state, q), state


def _erasing_undecayed(
    right: Scan, q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array
) -> Scanned:
    lost = recall(state - faded(log_decay, state), k)
    return right(q, k, v - lost, log_decay, beta, state)


def _from_zeros(right: Scan, *arguments: Array) -> Scanned:
    return right(*arguments[:-1], 0 * arguments[-1])


def of_the_rule(scaling: Reading) -> tuple[Departure, ...]:
    """Those that any scan may have, with the other choice of its spec's `scale_reading`."""
    return (
        Departure(
            "value head g uses key head g % H, not g // (G/H)",
            {key_heads: lambda _, heads, value_heads: np.arange(value_heads) % heads},
        ),
        Departure(
            f"{scaling.point}: {scaling.others['one']}", {scale: lambda *_: 1.0}, scaling.id, "one"
        ),
        Departure("the reads are divided by √K twice", {scale: lambda _, keys, values: 1 / keys}),
        Departure(
            "the reads are divided by √V, not √K", {scale: lambda _, keys, values: values**-0.5}
        ),
        Departure("each token reads before its own write, not after it", {step: _reading_first}),
        Departure("the memory decays after the write, not before it", {step: _decaying_last}),
        Departure("Sᵀk is taken from the memory before it decays", {step: _erasing_undecayed}),
        Departure("the given state is ignored, and the memory starts at zero", {scan: _from_zeros}),
        Departure(
            "the queries and keys are normalised, not used as they are. Switch that off, or offer "
            "an operation that fuses the norm",
            {step: lambda right, q, k, *others: right(normalised(q), normalised(k), *others)},
        ),
        Departure(
            "beta passes through a sigmoid, and is not used as it is",
            {step: lambda right, *x: right(*x[:4], beta_of(x[4]), x[5])},
        ),
        Departure(
            "log_decay is taken for a logarithm to base 2",
            {faded: lambda right, log_decay, state: right(np.log(2) * log_decay, state)},
        ),
        Departure(
            "it takes the decay as a factor, exp(log_decay), not as its logarithm",
            expects={"log_decay": np.exp},
        ),
    )


def _squares(x: Array) -> Array:
    return np.sum(x * x, axis=-1, keepdims=True)


OF_THE_NORM = (
    Departure("the queries and keys are not normalised", {normalised: lambda _, x: x}),
    Departure(
        "the norm divides by the RMS, not by the length",
        {normalised: lambda right, x: right(x) * x.shape[-1] ** 0.5},
    ),
    Departure(
        "the norm's 1e-6 is added to the length, not to its square",
        {normalised: lambda _, x: x / (np.sqrt(_squares(x)) + 1e-6)},
    ),
    Departure(
        "the norm's 1e-6 is added to the mean of the squares, not to their sum",
        {normalised: lambda _, x: x / np.sqrt(_squares(x) + 1e-6 * x.shape[-1])},
    ),
    Departure(
        "the norm's epsilon is 1e-5, not 1e-6",
        {normalised: lambda _, x: x / np.sqrt(_squares(x) + 1e-5)},
    ),
    Departure(
        "the norm has no 1e-6 under its root, as in torch's `normalize`",
        {normalised: lambda _, x: x / np.maximum(np.sqrt(_squares(x)), 1e-12)},
    ),
)
OF_THE_GATES = (
    Departure(
        "dt_bias is left out",
        {log_decay_of: lambda right, a, a_log, dt_bias: right(a, a_log, 0 * dt_bias)},
    ),
    Departure(
        "dt_bias is added after the softplus, not before it",
        {log_decay_of: lambda _, a, a_log, dt_bias: -np.exp(a_log) * (softplus(a) + dt_bias)},
    ),
    Departure(
        "it takes the rate exp(A_log), not its logarithm",
        expects={"A_log": np.exp},
    ),
    Departure(
        "it takes the negative rate −exp(A_log), not A_log",
        expects={"A_log": lambda a_log: -np.exp(a_log)},
    ),
    Departure("b is used as beta, without a sigmoid", {beta_of: lambda _, b: b}),
    Departure("beta is 2 sigmoid(b), not sigmoid(b)", {beta_of: lambda right, b: 2 * right(b)}),
)
OF_THE_POOL = (
    Departure(
        "a slot of −1 is clamped to 0, so padding writes there",
        {slots_taken: lambda _, slots, size: np.maximum(slots, 0)},
    ),
    Departure(
        "a slot of −1 counts from the end, so padding writes to the last slot",
        {slots_taken: lambda _, slots, size: slots % size},
    ),
    Departure(
        "slot 0 is taken for padding too",
        {slots_taken: lambda _, slots, size: np.where(slots == 0, -1, slots)},
    ),
    Departure(
        "sequence n uses slot n, not slots[n]",
        {slots_taken: lambda _, slots, size: np.arange(len(slots)) % size},
    ),
)


def _newest_first(right: Scan, *arguments: Array) -> Scanned:
    out, history = right(*arguments[:-1], arguments[-1][..., ::-1])
    return out, history[..., ::-1]


OF_THE_CONVOLUTION = (
    Departure(
        "the taps are in reverse order: the first is on the token itself",
        {conv: lambda right, x, weight, *others: right(x, weight[:, ::-1], *others)},
    ),
    Departure("there is no SiLU", {activation: lambda _, x: x}),
    Departure(
        "the bias is left out",
        {conv: lambda right, x, weight, bias, _, history: right(x, weight, bias, 0, history)},
    ),
    Departure("the given history is ignored, and zeros stand for it", {conv: _from_zeros}),
    Departure("the history has its newest input first, not its oldest", {conv: _newest_first}),
)
