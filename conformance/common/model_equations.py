"""An architecture's model with its equations, as `Part` is for a smaller operation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from seqconform.conformance.checkpoints.user_model import UserModel
from seqconform.conformance.checks.check import Case, Cases
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import Rng, generators, seeds, splits
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.spec.tensor import Array, Weights

Config: TypeAlias = dict[str, Any]
Judge: TypeAlias = Callable[[Trial, str, Array], None]
"""`judge(trial, what, logits)` requires the equations' logits for some rows."""

Differentiable: TypeAlias = tuple[Callable[[Weights], Array], Weights]

_MARKERS = 2
_EARLY = 8  # a marker falls among this many first tokens, so a long call is mostly one region


@dataclass(frozen=True)
class Vocabulary:
    """The rows that a model takes."""

    size: int
    marker: int | None = None  # a token that a row may hold only twice
    longest: float = math.inf

    def words(self, rng: Rng, *shape: int) -> Array:
        """Any tokens but the marker."""
        if self.marker is None:
            return rng.integers(self.size, size=shape)
        return (self.marker + rng.integers(1, self.size, shape)) % self.size

    def pads(self, rng: Rng, *shape: int) -> Array:
        """Any ids. Half of them are the one that does most harm if it is counted."""
        tokens = rng.integers(self.size, size=shape)
        tokens[rng.random(shape) < 0.5] = self.marker or 0
        return tokens

    def following(self, rng: Rng, row: Sequence[int], count: int) -> list[int]:
        """Tokens to continue `row` with."""
        tokens = self.words(rng, count).tolist()
        if self.marker is not None:
            for missing in range(_MARKERS - row.count(self.marker) if count else 0, 0, -1):
                certain = missing == _MARKERS and count > _EARLY  # no long row lacks one
                if rng.random() < min(0.7, 0.15 * count) or certain:
                    tokens[rng.integers(min(count, _EARLY))] = self.marker
        return tokens


@dataclass(frozen=True)
class ModelEquations:
    vocabulary: Callable[[Config], Vocabulary]
    # From a config, weights, tokens [B,T] and how many of them were prefilled: their judge.
    judge: Callable[[Config, Weights, Array, int], Judge]
    # From the same: the logits' oracle, or None where several results are right.
    logits: Callable[[Config, Weights, Array, int], Oracle | None]
    step_clause: Callable[[Config], str | None]  # the one that holds `step` to the equations
    two_forms: bool = False  # whether a prefilled token has other logits than a stepped one
    # With two forms, `forward` cannot show the gradients of `extend`. From a config, weights and
    # tokens, this gives its logits as a function of the weights that matter, and those weights.
    recurrent_function: Callable[[Config, Weights, Array], Differentiable] | None = None

    def user_rows(self, length: int) -> Callable[[UserModel], list[Cases]]:
        """For `Check.user_cases`: each full row of --tokens, or two drawn rows of this length."""

        def cases(user: UserModel) -> list[Cases]:
            given = [_user_cases(self, user, [row], max(len(row), _EARLY)) for row in user.rows]
            return given or self.user_batch(length)(user)

        return cases

    def user_batch(self, length: int) -> Callable[[UserModel], list[Cases]]:
        """For `Check.user_cases`: two rows of this length, which begin as those of --tokens do."""
        empty = np.zeros(0, int)
        return lambda user: [_user_cases(self, user, [*user.rows, empty, empty][:2], length)]


@st.composite
def _user_cases(
    draw: st.DrawFn,
    equations: ModelEquations,
    user: UserModel,
    starts: Sequence[Array],
    length: int,
) -> Case:
    """It has every entry that a model's properties name. Some call the config `options`."""
    rng, vocabulary = draw(generators), equations.vocabulary(user.config)
    length = int(min(length, vocabulary.longest))
    rows = [start[:length].tolist() for start in starts]
    tokens = np.array([row + vocabulary.following(rng, row, length - len(row)) for row in rows])
    others = vocabulary.words(rng, *tokens.shape)
    while (same := others == tokens).any() and vocabulary.size > _MARKERS:
        others[same] = vocabulary.words(rng, same.sum())
    return {
        **dict.fromkeys(("config", "options"), user.config),
        "weights": user.weights,
        "tokens": tokens,
        "others": others,
        "pieces": draw(splits(max(length, 2))),
        "seed": draw(seeds),
    }
