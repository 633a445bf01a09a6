"""A tiny model in NumPy: attention sinks, a ring buffer for the window, and two experts of six."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from evidence.catalog import Operations, entry

Array: TypeAlias = NDArray[Any]
_VOCAB, _WIDTH, _SINKS, _WINDOW, _EXPERTS = 97, 24, 2, 11, 6


@dataclass
class _Slots:
    entries: Array  # [B,sinks+window,2D], keys then values
    seen: int = 0


class _Ring:
    def __init__(self) -> None:
        generator = np.random.default_rng(0)

        def drawn(*shape: int) -> Array:
            return generator.standard_normal(shape, np.float32) / _WIDTH**0.5

        self.embedding, self.head = 5 * drawn(_VOCAB, _WIDTH), drawn(_WIDTH, _VOCAB)
        self.query, self.entry = drawn(_WIDTH, _WIDTH), drawn(_WIDTH, 2 * _WIDTH)
        self.router, self.experts = drawn(_WIDTH, _EXPERTS), drawn(_EXPERTS, _WIDTH, _WIDTH)

    def forward(self, tokens: Array) -> Array:
        x, positions = self.embedding[tokens], np.arange(tokens.shape[1])
        ages = positions[:, None] - positions
        return self._scored(
            x, x @ self.entry, (ages >= 0) & ((ages < _WINDOW) | (positions < _SINKS))
        )

    def init_state(self, batch: int) -> _Slots:
        return _Slots(np.zeros((batch, _SINKS + _WINDOW, 2 * _WIDTH), np.float32))

    def step(self, tokens: Array, state: _Slots) -> tuple[Array, _Slots]:
        x = self.embedding[tokens]
        slot = min(state.seen, _SINKS + (state.seen - _SINKS) % _WINDOW)
        state.entries[:, slot] = x[:, 0] @ self.entry
        state.seen += 1
        return self._scored(x, state.entries, np.arange(_SINKS + _WINDOW) < state.seen), state

    def select(self, state: _Slots, rows: Array) -> _Slots:
        state.entries = state.entries[rows]
        return state

    def fork_state(self, state: _Slots) -> _Slots:
        return _Slots(state.entries.copy(), state.seen)

    def _scored(self, x: Array, entries: Array, visible: Array) -> Array:
        keys, values = np.split(entries, 2, -1)
        x = x + _softmax(x @ self.query @ keys.swapaxes(1, 2) / _WIDTH**0.5, visible) @ values
        scores = x @ self.router
        shares = _softmax(scores, scores >= np.sort(scores)[..., -2:-1])
        outputs = np.tanh(np.einsum("btd,edf->btef", x, self.experts))
        return (x + (shares[..., None] * outputs).sum(2)) @ self.head


def _softmax(scores: Array, allowed: Array) -> Array:
    scores = np.where(allowed, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@entry(framework="numpy", dtypes=("float32",))
def ring_with_sinks() -> Operations:
    """NumPy, with attention sinks, an undeclared ring buffer, and two experts of six."""
    return {"lm.model": _Ring}
