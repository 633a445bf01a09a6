"""Judges an answer by `forward` on its row alone, within what rounding does to `forward`.

Only `forward` on that row is ever run to find the limit, so the path under test has no say in it.
docs/guides/language-models.md explains the method.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import Misfit, NotFinite
from seqconform.conformance.lm.answers import Answer, unmasked
from seqconform.conformance.lm.rows import Rows
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.comparator import Limited
from seqconform.spec.tensor import Array

# The noise on each product, as a share of it: 16 roundings in float32 and 4 in the others.
_NOISE = {"float32": 2.0**-20, "tf32": 2.0**-9, "float16": 2.0**-9, "bfloat16": 2.0**-6}
_LIMIT_IN_NOISE = 2  # an answer may be twice as far off as the typical noisy run is
_COMFORTABLE = 1 / 4  # of the least limit: such an error needs no measurement
_HOPELESS = 50  # least limits: while shrinking, neither does such an error
_PAIRS_TO_MEASURE = 2
# Of mirrored noisy runs. One of a pair pushes a tie over, unless the noise is small beside its gap.
_PAIRS_TO_FIND_A_TIE = {"float32": 3, "tf32": 8, "float16": 8, "bfloat16": 8}
_LANDED = 0.75  # a noisy run explains an error if it leaves at most this share of it
_MOST_BY_SHAPES = 4  # least limits, which in float32 stays below 1e-4 of the logits
_MEMORY_ROWS = (4, 2, 9)


@dataclass
class Tally:
    """How much a case's comparisons could have shown."""

    widest: float = 1.0  # of their limits, in least limits
    positions: int = 0
    excused: int = 0


class Wrong(NamedTuple):
    answer: Answer
    place: int  # among the answer's positions
    limits: Array  # on the largest error and on the RMS


@dataclass(frozen=True)
class Verdict:
    """On each position of an answer."""

    claimed: Array  # [n, S]
    expected: Array  # [n, S]
    limits: Array  # [n, 2]
    excused: Array  # [n]: at a tie, or after one
    by_shapes: bool = False  # whether noise could not be added, so that ties go unseen

    @property
    def used(self) -> Array:
        """[n]: the share of its limit that each position takes up."""
        shares = (_sizes(self.claimed - self.expected) / self.limits).max(-1)
        return np.where(self.excused, 0, shares)


def _sizes(values: Array) -> Array:
    """[n, S] -> [n, 2]: the largest magnitude and the RMS. A NaN counts as infinite."""
    squares = np.einsum("ns,ns->n", values, values) / values.shape[-1]
    sizes = np.stack([np.abs(values).max(-1), np.sqrt(squares)], -1).astype(np.float64)
    return np.where(np.isfinite(sizes), sizes, np.inf)


def _least_limits(logits: Array) -> Array:
    """[2]: as for the equations' oracle, no model is taken to round better than this."""
    declared = precision.current()
    least = declared.least_error * _sizes(unmasked(logits)).max(0)
    return declared.multiple * np.maximum(least, declared.underflow)


class Recomputation:
    def __init__(self, trial: Trial, model: Model, rows: Rows, tally: Tally) -> None:
        self._trial, self.model, self._rows, self._tally = trial, model, rows, tally
        self.wrong: Wrong | None = None

    def forward(self, tokens: tuple[int, ...]) -> Array:
        logits = self.model.forward(np.array([tokens]))[0]
        if np.isnan(logits).any() or np.isposinf(logits).any():
            raise NotFinite(f"`forward` gives a NaN or an infinity on a row of {len(tokens)}")
        return logits

    def verdict(self, answer: Answer) -> Verdict:
        whole = self.forward(answer.tokens)
        logits, least = whole[answer.positions], _least_limits(whole)
        partial = answer.is_partial(logits.shape[1])
        if not partial and answer.scores.shape != logits.shape:
            widths = answer.scores.shape[1], logits.shape[1]
            raise Misfit(f"it gave {widths[0]} scores for a token, and `forward` {widths[1]}")
        claimed, expected = answer.claimed(logits), answer.implied(logits, logits)

        def within(limits: Array, excused: Array | bool = False, shapes: bool = False) -> Verdict:
            limits = np.broadcast_to(limits, (len(logits), 2))
            limits = 2 * limits[:, [0, 0]] if partial else limits  # it is a gap between two logits
            return Verdict(claimed, expected, limits, np.broadcast_to(excused, len(logits)), shapes)

        def moved(other: Array) -> Array:
            return _sizes(unmasked(other[answer.positions]) - unmasked(logits))

        found = within(least)
        if not _COMFORTABLE < found.used.max() < (_HOPELESS if self._trial.hasty else np.inf):
            return found
        if (moved(self.forward(answer.tokens)) > least).any():
            return found  # `forward` is not repeatable, and that must not pass for rounding

        errors, moves = _sizes(claimed - expected)[:, 1], []
        landed = np.full(len(logits), False)
        for pairs, pair in enumerate(self._noisy_pairs(answer.tokens, whole), 1):
            for noisy in pair:
                moves.append(moved(noisy))
                left = claimed - answer.implied(noisy[answer.positions], logits)
                landed |= _sizes(left)[:, 1] <= _LANDED * errors
            if pairs >= _PAIRS_TO_MEASURE:
                # Medians, since a tie that falls the other way is no measure of rounding.
                usual = np.maximum(least, _LIMIT_IN_NOISE * np.median(moves, (0, 1)))
                limits = np.maximum(usual, _LIMIT_IN_NOISE * np.median(moves, 0))
                found = within(limits, _ties(within(limits).used > 1, landed))
                if found.used.max() <= 1:
                    break
        if not moves:
            by_shapes = np.min([moved(each).max(0) for each in self._reshaped(answer.tokens)], 0)
            usual = np.clip(
                precision.current().multiple * by_shapes, least, _MOST_BY_SHAPES * least
            )
            found = within(usual, shapes=True)
        self._tally.widest = max(self._tally.widest, usual[1] / least[1])
        return found

    def require(self, answer: Answer, what: Callable[[int], str], found: Verdict) -> None:
        """`what` describes a position by its index. The first wrong one is reported."""
        used = found.used
        before_ties = np.where(found.excused.cumsum() > 0, 0, used)
        index = int(np.argmax(used > 1) if used.max() > 1 else before_ties.argmax())
        self._tally.positions += len(used)
        self._tally.excused += int(found.excused.sum())
        if found.excused[index]:
            return
        self.wrong = Wrong(answer, index, found.limits[index]) if used[index] > 1 else None
        # Whether the limit hides too much is decided for the whole case, by the model's memory.
        limited = Limited(np.zeros(1), *found.limits[index])
        self._trial.agree(what(index), found.claimed[index], found.expected[index], limited, "id")

    def memory(self, seed: int) -> float:
        """How far the earlier tokens move a row's last logits, in least limits."""
        rng, most = np.random.default_rng(seed), 0.0
        for length in _MEMORY_ROWS:
            row = self._rows.words(rng, int(min(length, self._rows.longest)))
            other = np.append(self._rows.others(rng, row[:-1]), row[-1])
            first, second = (self.forward(tuple(each.tolist()))[-1:] for each in (row, other))
            moved = _sizes(unmasked(first) - unmasked(second))[0] / _least_limits(first)
            if (most := max(most, moved.max())) > self._tally.widest:
                break
        return most

    def _noisy_pairs(self, tokens: tuple[int, ...], plain: Array) -> Iterator[list[Array]]:
        """None, if noise cannot reach the model's arithmetic."""
        row, dtype = np.array([tokens]), precision.current().name

        def noisy(size: float, seed: int) -> Array:
            if self.model.has("forward_nudged"):
                return self.model.call("forward_nudged", row, size, seed)[0]
            return self.model.call("forward", row, nudge={"size": size, "seed": seed})[0]

        if self.model.has("forward_nudged") or "nudge" in self._trial.adapter.features:
            for seed in range(_PAIRS_TO_FIND_A_TIE[dtype]):
                pair = [noisy(sign * _NOISE[dtype], seed) for sign in (1, -1)]
                if not seed and np.array_equal(pair[0], plain):
                    return
                if all(np.isfinite(unmasked(each)).all() for each in pair):
                    yield pair

    def _reshaped(self, tokens: tuple[int, ...]) -> Iterator[Array]:
        """The row in calls of other shapes, where sums are taken in another order.

        The least of them counts: each is the path under test of some clause.
        """
        if self._trial.supports("B", 3):
            yield self.model.forward(np.array(3 * [tokens]))[1]
        longer = (*tokens, *tokens, *tokens[:1])[: int(min(self._rows.longest, len(tokens) + 9))]
        yield self.model.forward(np.array([longer]))[0]


def _ties(wrong: Array, landed: Array) -> Array:
    """Which positions a tie excuses. Each is [n].

    A tie is a wrong position where a noisy run lands too. It moves all later logits, and may set
    off other ties. So those are excused as well, unless most of them are wrong and unexplained.
    """
    first = int(np.argmax(wrong))
    if not (wrong[first] and landed[first]):
        return np.full(len(wrong), False)
    unexplained = (wrong & ~landed)[first:]
    return wrong & landed if unexplained.sum() > max(2, len(unexplained) / 2) else wrong
