"""How far an answer may be from `forward`, given what noise or another shape does to `forward`.

The path under test has no say in its limit. docs/guides/language-models.md explains the method.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from seqconform.conformance.core.errors import Misfit
from seqconform.conformance.lm.answers import Answer, unmasked
from seqconform.conformance.numerics import precision
from seqconform.spec.tensor import Array

_LIMIT_IN_NOISE = 2  # an answer may be twice as far off as the typical noisy run is
_PAIRS_TO_MEASURE = 2
_ALIKE = 0.5  # of two moves: the least cosine, and the least share of the one that the other covers
_SMALL_JUMP = 2  # limits
_MOST_BY_SHAPES = 4  # least limits, which in float32 stays below 1e-4 of the logits


def sizes(values: Array) -> Array:
    """[n, S] -> [n, 2]: the largest magnitude and the RMS. A NaN counts as infinite."""
    squares = np.einsum("ns,ns->n", values, values) / values.shape[-1]
    found = np.stack([np.abs(values).max(-1), np.sqrt(squares)], -1).astype(np.float64)
    return np.where(np.isfinite(found), found, np.inf)


def least_limits(logits: Array) -> Array:
    """[2]: as for the equations' oracle, no model is taken to round better than this."""
    declared = precision.current()
    least = declared.least_error * sizes(unmasked(logits)).max(0)
    return declared.multiple * np.maximum(least, declared.underflow)


@dataclass(frozen=True)
class Verdict:
    """On each of an answer's n positions."""

    errors: Array  # [n, 2]: the largest, and the RMS
    limits: Array  # [n, 2]
    excused: Array  # [n]: at a tie, or after one
    widened: float = 1.0  # the usual limit, in least limits
    by_shapes: bool = False  # whether noise could not be added, so that ties went unseen

    @property
    def used(self) -> Array:
        """[n]: the share of its limit that each position takes up."""
        return np.where(self.excused, 0, (self.errors / self.limits).max(-1))


class Comparison:
    """Of an answer with `whole`, the logits [T, vocab] of `forward` on its row."""

    def __init__(self, answer: Answer, whole: Array) -> None:
        self._answer, self._logits = answer, whole[answer.positions]
        self._partial = answer.is_partial(whole.shape[1])
        if not self._partial and answer.scores.shape != self._logits.shape:
            widths = answer.scores.shape[1], whole.shape[1]
            raise Misfit(f"it gave {widths[0]} scores for a token, and `forward` {widths[1]}")
        self.least = least_limits(whole)
        self.claimed = answer.claimed(self._logits)
        self.expected = answer.implied(self._logits, self._logits)
        self._errors = sizes(self.claimed - self.expected)

    def moved(self, whole: Array) -> Array:
        """[n, 2]: how far another run of `forward` is from this one."""
        return sizes(unmasked(whole[self._answer.positions]) - unmasked(self._logits))

    def within(self, limits: Array) -> Verdict:
        """`limits` [2] or [n, 2] are on the logits."""
        limits = np.broadcast_to(limits, self._errors.shape)
        limits = 2 * limits[:, [0, 0]] if self._partial else limits  # on a gap between two logits
        return Verdict(self._errors, limits, np.full(len(limits), False))

    def by_noise(self, noisy_pairs: Iterable[Iterable[Array]]) -> Verdict | None:
        """It takes no more runs than it needs to pass. With too few to measure, it gives None."""
        errors, moves, found = self.claimed - self.expected, [], None
        landed = np.full(len(errors), False)
        for pairs, pair in enumerate(noisy_pairs, 1):
            for noisy in pair:
                moves.append(self.moved(noisy))
                implied = self._answer.implied(noisy[self._answer.positions], self._logits)
                landed |= _alike(implied - self.expected, errors)
            if pairs >= _PAIRS_TO_MEASURE:
                found = self._measured(np.array(moves), landed)
                if found.used.max() <= 1:
                    break
        return found

    def by_shapes(self, reshaped: Iterable[Array]) -> Verdict:
        """The least of these runs' moves counts, since each is some clause's path under test."""
        move = np.min([self.moved(each).max(0) for each in reshaped], 0)
        most = _MOST_BY_SHAPES * self.least
        usual = np.clip(precision.current().multiple * move, self.least, most)
        return replace(self.within(usual), widened=usual[1] / self.least[1], by_shapes=True)

    def _measured(self, moves: Array, landed: Array) -> Verdict:
        """`moves` is [runs, n, 2]. Medians count, since a tie's jump is no measure of rounding."""
        usual = np.maximum(self.least, _LIMIT_IN_NOISE * np.median(moves, (0, 1)))
        found = self.within(np.maximum(usual, _LIMIT_IN_NOISE * np.median(moves, 0)))
        # A small jump's direction is lost in the noise, so it is enough that a noisy run jumps too.
        furthest = moves.max(0)
        as_far = self.within(np.maximum(usual, _LIMIT_IN_NOISE * furthest)).used <= 1
        small = (furthest > usual).any(-1) & as_far & (found.used <= _SMALL_JUMP)
        excused = _excused(found.used > 1, landed | small)
        return replace(found, excused=excused, widened=usual[1] / self.least[1])


def _alike(move: Array, error: Array) -> Array:
    """[n]: whether a noisy run's `move` [n, S] goes the way of the `error`, and about as far."""
    moved, off = np.linalg.norm(move, axis=-1), np.linalg.norm(error, axis=-1)
    return np.einsum("ns,ns->n", move, error) >= _ALIKE * off * np.maximum(moved, off)


def _excused(wrong: Array, tied: Array) -> Array:
    """Each is [n]. If the first wrong position is no tie, nothing is excused.

    A tie moves all later logits, and may set off other ties. So those are excused as well, unless
    most of them are wrong and unexplained.
    """
    first = int(np.argmax(wrong))
    if not (wrong[first] and tied[first]):
        return np.full(len(wrong), False)
    unexplained = (wrong & ~tied)[first:]
    return wrong & tied if unexplained.sum() > max(2, len(unexplained) / 2) else wrong
