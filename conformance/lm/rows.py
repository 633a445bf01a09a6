"""The rows that a model takes, as it describes them or as its logits show."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, ValidationError

from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.drawing import Rng
from seqconform.conformance.common.model_equations import Vocabulary
from seqconform.conformance.core.errors import Misfit
from seqconform.conformance.core.files import explain
from seqconform.spec.clause import Frozen
from seqconform.spec.tensor import Array

_USUAL_WINDOW = 16  # for a model that names none, or one that is too long to reach
_MOST_LOGITS = {"quick": 2**23, "standard": 2**23, "deep": 2**28}  # in a row as long as the window
_LEAST_WORDS = 2
BLOCK = 16  # tokens


class RowLimits(Frozen):
    vocab: PositiveInt | None = None
    longest: PositiveInt | None = None
    avoid: frozenset[NonNegativeInt] = frozenset()
    window: PositiveInt | None = None


@dataclass(frozen=True)
class Rows(Vocabulary):
    avoid: frozenset[int] = frozenset()
    window: int = _USUAL_WINDOW

    @functools.cached_property
    def _ids(self) -> Array:
        return np.delete(np.arange(self.size), [each for each in self.avoid if each < self.size])

    def takes(self, token: int) -> bool:
        return 0 <= token < self.size and token not in self.avoid

    def words(self, rng: Rng, *shape: int) -> Array:
        return np.fromiter(self.stream(rng), int, math.prod(shape)).reshape(shape)

    def stream(self, rng: Rng) -> Iterator[int]:
        """Each block has the lowest ids and the highest, which code mistakes for pads or ends."""
        edges = self._ids[[0, 1, min(2, len(self._ids) - 1), -1]]
        while True:
            block = np.append(edges, rng.choice(self._ids, BLOCK - len(edges)))
            yield from rng.permutation(block).tolist()

    def pads(self, rng: Rng, *shape: int) -> Array:
        return self.words(rng, *shape)

    def others(self, rng: Rng, tokens: Array) -> Array:
        """Ids that differ from `tokens` everywhere."""
        places = np.searchsorted(self._ids, tokens) + rng.integers(1, len(self._ids), tokens.shape)
        return self._ids[places % len(self._ids)]


def rows_of(model: Model, profile: str) -> Rows:
    try:
        limits = RowLimits.model_validate(
            model.call("row_limits") if model.has("row_limits") else {}
        )
    except ValidationError as error:
        raise Misfit(f"row_limits: {'; '.join(explain(error, RowLimits))}") from None
    first = min(set(range(len(limits.avoid) + 1)) - limits.avoid)
    size = limits.vocab or model.forward(np.array([[first]])).shape[-1]
    if size - sum(each < size for each in limits.avoid) < _LEAST_WORDS:
        raise Misfit(f"the model takes fewer than {_LEAST_WORDS} token ids")
    window = limits.window or _USUAL_WINDOW
    if window * max(size, 2**13) > _MOST_LOGITS[profile]:
        window = _USUAL_WINDOW
    return Rows(size, longest=limits.longest or math.inf, avoid=limits.avoid, window=window)
