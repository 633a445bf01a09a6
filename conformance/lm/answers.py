"""What a model said about one row of tokens, in a form that `forward` can be held against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqconform.conformance.common.server import Origin, Row
from seqconform.spec.tensor import Array

_MASKED = -1e4  # models rule an id out with this, with −inf, or with their dtype's lowest value


@dataclass(frozen=True)
class Answer:
    """Scores for the positions of `tokens` from `first` on."""

    tokens: tuple[int, ...]
    scores: Array  # [n, S]
    origins: Sequence[Origin]
    first: int = 0
    chosen: Array | None = None  # [n], if they are the scores of a generation

    @property
    def positions(self) -> slice:
        return slice(self.first, self.first + len(self.scores))

    def is_partial(self, vocab: int) -> bool:
        """Whether it has no more than the chosen tokens and their log-probabilities."""
        return self.chosen is not None and self.scores.shape[1] < min(2, vocab)

    def claimed(self, expected: Array) -> Array:
        """Its own side of the comparison with the logits `expected` [n, vocab]."""
        if self.is_partial(expected.shape[1]):  # it claims that no token beats the chosen one
            return np.hstack([np.zeros((len(self.scores), 1)), self.scores])
        return self.implied(self.scores, expected)

    def implied(self, logits: Array, expected: Array) -> Array:
        """What it should have claimed, if these were the model's logits."""
        if self.chosen is not None and self.is_partial(expected.shape[1]):
            below = logits.astype(np.float64) - logits.max(-1, keepdims=True)
            shortfall = np.take_along_axis(below, self.chosen[:, None], -1)
            log_probability = shortfall - np.log(np.exp(below).sum(-1, keepdims=True))
            return np.hstack([shortfall, log_probability][: 1 + self.scores.shape[1]])
        masked = (expected <= _MASKED) & (logits <= _MASKED / 2)
        if self.chosen is not None:  # log-probabilities are logits, shifted at each position
            gaps = np.where(masked, 0, np.nan_to_num(logits - expected, posinf=0, neginf=0))
            logits = logits - gaps.sum(-1, keepdims=True) / (~masked).sum(-1, keepdims=True)
        return np.where(masked, 0, logits) if masked.any() else logits


def answer_of(row: Row) -> Answer:
    return Answer(row.tokens, np.array(row.logits), row.origins)


def unmasked(logits: Array) -> Array:
    masked = logits <= _MASKED
    return np.where(masked, 0, logits) if masked.any() else logits
