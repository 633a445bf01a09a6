"""Grades a model whose argmax may rightly fall either way.

A different choice changes the logits of its own position and of no other, since slots start afresh
and edits write to no cache.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from conformance.common.language_model import AXES
from conformance.common.oracle import Expected, widened
from conformance.harness.comparator import EPSILON, rms
from conformance.harness.outcomes import Violation
from conformance.harness.trial import Trial
from conformance.prisme import limits
from spec.prisme.actions import STOP
from spec.prisme.config import BUDGET_CAP, SLOTS, PrismeConfig
from spec.prisme.equations.model import GREEDY, Run, run
from spec.tensor import Array, Weights

TRACE_AXES = "B T step"
NO_EDIT, PAIR = "a position without edits", "an edit of a pair"
EARLY_STOP, FULL_BUDGET = "a STOP after some edits", "a position that used its whole budget"
MIXED = (NO_EDIT, FULL_BUDGET, PAIR)


@dataclass(frozen=True)
class Oracle:
    """The equations on one case."""

    config: dict[str, Any]
    weights: Weights
    tokens: Array

    def following(self, trace: Array | None, weights: Weights | None = None) -> Run:
        exact = widened(self.weights) if weights is None else weights
        return run(PrismeConfig(**self.config), exact, self.tokens, trace)

    @cached_property
    def greedy(self) -> Run:
        return self.following(None)

    @cached_property
    def value_size(self) -> float:
        """The size of the terms of Q, which the draw makes cancel."""
        bias = abs(float(self.weights["controller.heads.bias"][0]))
        return max(1.0, bias, rms(self.greedy.chosen_values[self.greedy.actions != STOP]))

    def rivals(self, result: Run) -> Array:
        """[B,T,8,25]: the actions not taken whose Q is within rounding of the best."""
        tolerance = 2 * limits.VALUES.float32 * EPSILON["float32"] * self.value_size
        near = result.values >= result.values.max(axis=-1, keepdims=True) - tolerance
        return near & (np.arange(STOP + 1) != result.actions[..., None])

    def record_depths(self, trial: Trial) -> None:
        depths, actions = self.greedy.depths, self.greedy.actions
        budget = self.config["max_budget"]
        trial.saw(NO_EDIT, (depths == 0).any())
        trial.saw(EARLY_STOP, ((depths > 0) & (depths < budget)).any())
        trial.saw(FULL_BUDGET, budget and (depths == budget).any())
        trial.saw(PAIR, ((actions >= SLOTS) & (actions < STOP)).any())

    def require_logits(self, trial: Trial, what: str, logits: Array) -> None:
        """Each position has the logits of some trace whose every action is best within rounding."""
        trace, wanted = self.greedy.actions.copy(), self.greedy.logits.copy()
        allowed = limits.MODEL.float32 * EPSILON["float32"] * rms(wanted)
        unexplained = np.abs(logits - wanted).max(axis=-1) > allowed
        for row, t in np.argwhere(unexplained & self.rivals(self.greedy).any(axis=(2, 3))):
            for other in self._branches(self.greedy, row, t, 0):
                if np.abs(logits[row, t] - other.logits[row, t]).max() <= allowed:
                    trace[row, t], wanted[row, t] = other.actions[row, t], other.logits[row, t]
                    break
        self._require_close(trial, what, logits, wanted, trace)

    def require_trace(self, trial: Trial, logits: Array, actions: Array, values: Array) -> None:
        """Follow the model's own trace, and hold each of its actions to the best one's Q."""
        trial.require(((actions >= 0) & (actions <= STOP)).all(), "an action id is not in 0 to 24")
        result = self.following(actions)
        what = "an action after STOP or beyond the budget"
        trial.same(what, actions, result.actions, TRACE_AXES)
        size, taken, best = self.value_size, result.chosen_values, result.values.max(axis=-1)
        what = "against the best action's, the Q of the action taken"
        trial.close(what, taken, best, limits.VALUES, TRACE_AXES, 2 * size)
        trial.close("a traced Q", values, taken, limits.VALUES, TRACE_AXES, size)
        self._require_close(trial, "a traced logit", logits, result.logits, actions)

    def _branches(self, result: Run, row: int, t: int, first_step: int) -> Iterator[Run]:
        """The runs in which one position parts from `result` at near-ties, from a step on."""
        for step, action in np.argwhere(self.rivals(result)[row, t]):
            if step >= first_step:
                trace = np.full((*self.tokens.shape, BUDGET_CAP), GREEDY)
                trace[row, t, : step + 1] = *result.actions[row, t, :step], action
                other = self.following(trace)
                yield other
                yield from self._branches(other, row, t, step + 1)

    def _require_close(
        self, trial: Trial, what: str, logits: Array, wanted: Array, trace: Array
    ) -> None:
        expected = Expected(lambda weights: self.following(trace, weights).logits, self.weights)
        trial.close(what, logits, wanted, limits.MODEL, AXES, expected.floor())


def despite_near_ties(
    trial: Trial, agreement: Callable[..., None], vocab: int, *token_arrays: Array
) -> None:
    """Run `agreement(*token_arrays)`, which compares a model's logits with its own.

    Neither side need have a trace or known weights. So a difference at a single position is put to
    the test again with every token replaced: a near-tie does not recur, and a fault does.
    """
    measured = len(trial.margins)
    try:
        agreement(*token_arrays)
    except Violation as violation:
        found = violation.difference
        if found is None or "NaN" in str(violation):
            raise
        if sum(error >= 1 for error in found.error_by_position) != 1:
            raise
        del trial.margins[measured:]
        agreement(*((tokens + 1) % vocab for tokens in token_arrays))
