"""Runs `forward` on an answer's row alone: as it is, and again to measure its rounding."""

from collections.abc import Iterator

import numpy as np

from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import NotFinite
from seqconform.conformance.lm.answers import Answer, unmasked
from seqconform.conformance.lm.limits import Comparison, Verdict, least_limits, sizes
from seqconform.conformance.lm.rows import Rows
from seqconform.conformance.numerics import precision
from seqconform.spec.tensor import Array

# The noise on each product, as a share of it: 16 roundings in float32 and 4 in the others.
_NOISE = {"float32": 2.0**-20, "tf32": 2.0**-9, "float16": 2.0**-9, "bfloat16": 2.0**-6}
# Of mirrored noisy runs. One of a pair pushes a tie over, unless the noise is small beside its gap.
_MOST_PAIRS = {"float32": 3, "tf32": 8, "float16": 8, "bfloat16": 8}
_COMFORTABLE = 1 / 4  # of the least limit: such an error needs no measurement
_HOPELESS = 50  # least limits: while shrinking, neither does such an error
_MEMORY_ROWS = (4, 2, 9)


class Recomputation:
    def __init__(self, trial: Trial, model: Model, rows: Rows) -> None:
        self._trial, self._model, self._rows = trial, model, rows

    def judge(self, answer: Answer) -> tuple[Comparison, Verdict]:
        row = np.array([answer.tokens])
        whole = self._forward(row)
        comparison = Comparison(answer, whole)
        found = comparison.within(comparison.least)
        if not _COMFORTABLE < found.used.max() < (_HOPELESS if self._trial.hasty else np.inf):
            return comparison, found
        if (comparison.moved(self._forward(row)) > comparison.least).any():
            return comparison, found  # it is not repeatable, and that must not pass for rounding
        by_noise = comparison.by_noise(self._noisy_pairs(row, whole))
        return comparison, by_noise or comparison.by_shapes(self._reshaped(row))

    def memory(self, seed: int, enough: float) -> float:
        """How far the earlier tokens move a row's last logits, in least limits."""
        rng, most = np.random.default_rng(seed), 0.0
        for length in _MEMORY_ROWS:
            row = self._rows.words(rng, 1, int(min(length, self._rows.longest)))
            other = np.hstack([self._rows.others(rng, row[:, :-1]), row[:, -1:]])
            first, second = self._forward(row)[-1:], self._forward(other)[-1:]
            moved = sizes(unmasked(first) - unmasked(second))[0] / least_limits(first)
            if (most := max(most, moved.max())) > enough:
                break
        return most

    def _forward(self, row: Array) -> Array:
        logits = self._model.forward(row)[0]
        if np.isnan(logits).any() or np.isposinf(logits).any():
            raise NotFinite(f"`forward` gives a NaN or an infinity on a row of {row.size} tokens")
        return logits

    def _noisy_pairs(self, row: Array, plain: Array) -> Iterator[list[Array]]:
        """There are none if noise cannot reach the model's arithmetic."""
        model, dtype = self._model, precision.current().name

        def noisy(size: float, seed: int) -> Array:
            if model.has("forward_nudged"):
                return model.call("forward_nudged", row, size, seed)[0]
            return model.call("forward", row, nudge={"size": size, "seed": seed})[0]

        if model.has("forward_nudged") or "nudge" in self._trial.adapter.features:
            for seed in range(_MOST_PAIRS[dtype]):
                pair = [noisy(sign * _NOISE[dtype], seed) for sign in (1, -1)]
                if not seed and np.array_equal(pair[0], plain):
                    return
                if all(np.isfinite(unmasked(each)).all() for each in pair):
                    yield pair

    def _reshaped(self, row: Array) -> Iterator[Array]:
        """The row in calls of other shapes, where sums may be taken in another order."""
        if self._trial.supports("B", 3):
            yield self._model.forward(row.repeat(3, axis=0))[1]
        longer = int(min(self._rows.longest, row.size + 9))
        yield self._model.forward(np.resize(row, (1, longer)))[0]
