"""Common mistakes in a Prizma-Seq port. None of its readings changes an equation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from seqconform.spec.departure import Departure
from seqconform.spec.maths import with_halves_paired
from seqconform.spec.prizma.equations import causal_conv, rotate, scan, window_attention
from seqconform.spec.tensor import Array

Scanned = tuple[Array, Array]


class _Call(NamedTuple):
    """A call of the true scan."""

    scan: Callable[..., Scanned]
    q: Array
    k: Array
    v: Array
    beta: Array
    erase: Array
    alpha: Array
    state: Array
    surprise: str | None = None

    def but(self, **changes: Any) -> Scanned:
        return self.scan(*self._replace(**changes)[1:])


def _in_the_scan(says: str, mistake: Callable[[_Call], Scanned]) -> Departure:
    return Departure(says, {scan: lambda *call: mistake(_Call(*call))})


def _read_after_write(c: _Call) -> Scanned:
    """Token t then reads what the true scan gives token t + 1 for the same query."""
    reads, state = c.but(q=np.roll(c.q, 1, axis=2))
    return np.concatenate([reads[:, :, 1:], c.q[:, :, -1:] @ state.mT], axis=2), state


def _read_after_decay(c: _Call) -> Scanned:
    reads, state = c.but()
    return c.alpha[..., None] * reads, state


def _stale_state(c: _Call) -> Scanned:
    earlier = (np.arange(c.q.shape[2]) < c.q.shape[2] - 1)[:, None]
    alpha = np.where(earlier[:, 0], c.alpha, 1)
    return c.but(beta=c.beta * earlier, erase=c.erase * earlier, alpha=alpha)


def _transposing(given: bool, returned: bool, square_only: bool) -> Departure:
    def turned(state: Array, wanted: bool) -> Array:
        fits = not square_only or state.shape[2] == state.shape[3]
        return state.mT.reshape(state.shape) if wanted and fits else state

    def mistake(c: _Call) -> Scanned:
        reads, state = c.but(state=turned(c.state, given))
        return reads, turned(state, returned)

    which = " and ".join(
        word for word, wrong in (("taken", given), ("returned", returned)) if wrong
    )
    return _in_the_scan(f"the state is {which} transposed, as [K,V] for [V,K]", mistake)


def _in_the_window(says: str, mistake: Callable[..., Array]) -> Departure:
    return Departure(says, {window_attention: mistake})


DEPARTURES = (
    _in_the_scan("each token reads after its own write, not before it", _read_after_write),
    _in_the_scan("each token reads after its own decay, not before it", _read_after_decay),
    *(
        _transposing(given, returned, square_only)
        for given, returned in ((True, False), (False, True), (True, True))
        for square_only in (True, False)
    ),
    _in_the_scan(
        "the queries have an extra scale of K^−0.5", lambda c: c.but(q=c.q / np.sqrt(c.q.shape[3]))
    ),
    _in_the_scan("the initial state is ignored", lambda c: c.but(state=0 * c.state)),
    _in_the_scan("the state is returned from before the last token", _stale_state),
    _in_the_scan("nothing decays", lambda c: c.but(alpha=np.ones_like(c.alpha))),
    _in_the_scan("alpha is taken for a logarithm", lambda c: c.but(alpha=np.exp(c.alpha))),
    _in_the_scan(
        "the decay comes after the write, not before it",
        lambda c: c.but(beta=c.beta * c.alpha[..., None]),
    ),
    _in_the_scan(
        "the erase recalls from the memory before its decay",
        lambda c: c.but(erase=c.erase / c.alpha[..., None] ** (np.arange(c.k.shape[3]) == 0)),
    ),
    _in_the_scan("nothing is erased", lambda c: c.but(erase=0 * c.erase)),
    _in_the_scan("the erase has no gate", lambda c: c.but(erase=np.ones_like(c.erase))),
    _in_the_scan("the write gate erases too", lambda c: c.but(erase=c.beta)),
    _in_the_window(
        "the window's scale of D^−0.5 is missing",
        lambda true, q, k, v, window: true(q * np.sqrt(q.shape[3]), k, v, window),
    ),
    _in_the_window(
        "the window is one token too long", lambda true, q, k, v, window: true(q, k, v, window + 1)
    ),
    _in_the_window(
        "the window is one token too short",
        lambda true, q, k, v, window: true(q, k, v, max(window - 1, 1)),
    ),
    Departure(
        "the convolution's taps are in reverse order",
        {causal_conv: lambda true, x, weight, *rest: true(x, weight[..., ::-1], *rest)},
    ),
    Departure(
        "RoPE has the other rotary layout: channel i turns with channel i + D/2",
        {rotate: with_halves_paired},
    ),
)
