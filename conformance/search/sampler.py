"""A hypothesis backend that deals each choice's options out evenly.

Hypothesis's own generator favours small values and near-copies of earlier cases, and borrows
constants from whichever modules are imported. A check has time for a few dozen cases, so here
each small choice is a shuffled deck: every regime, length and option comes up before any repeats,
and the seed alone decides the order. Hypothesis still does the shrinking.

A backend's base class is documented, but lies in `hypothesis.internal`. Only this module imports
it, pyproject.toml has the range of versions that is tested, and tests/test_seeds.py holds each of
them to the same cases.
"""

import contextlib
import math
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from seqconform.conformance.core import scope

BACKEND = "seqconform"
_LARGEST_DECK = 128


class DeckProvider(PrimitiveProvider):
    def __init__(self, conjecturedata: Any, /) -> None:
        super().__init__(conjecturedata)
        self._random = random.Random(scope.current().seed)
        self._decks: dict[object, list[int]] = {}
        self._visits: Counter[object] = Counter()
        self._strategies: list[int] = []  # the labels of those being drawn from, outermost first

    @contextlib.contextmanager
    def per_test_case_context_manager(self) -> Iterator[None]:
        self._visits, self._strategies = Counter(), []
        yield

    def span_start(self, label: int, /) -> None:
        self._strategies.append(label)

    def span_end(self, discard: bool, /) -> None:
        del self._strategies[-1:]  # the outermost one begins before the case does

    def _deal(self, low: int, high: int) -> int:
        choice = (tuple(self._strategies), low, high)
        self._visits[choice] += 1
        deck = self._decks.setdefault((choice, self._visits[choice]), [])
        if not deck:
            deck.extend(self._random.sample(range(low, high + 1), high - low + 1))
        return deck.pop()

    def draw_boolean(self, p: float = 0.5) -> bool:
        return bool(self._deal(0, 1)) if p == 0.5 else self._random.random() < p

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **_: Any
    ) -> int:
        if min_value is None or max_value is None:
            raise TypeError("drawn integers need both bounds")
        if max_value - min_value < _LARGEST_DECK:
            return self._deal(min_value, max_value)
        return self._random.randint(min_value, max_value)

    def draw_float(
        self, min_value: float = -math.inf, max_value: float = math.inf, **_: Any
    ) -> float:
        if not math.isfinite(max_value - min_value):
            raise TypeError("drawn floats need both bounds")
        return self._random.uniform(min_value, max_value)

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("draw options with sampled_from, and fill arrays from a drawn seed")

    draw_string = draw_bytes = _refuse


AVAILABLE_PROVIDERS[BACKEND] = f"{__name__}.{DeckProvider.__name__}"
