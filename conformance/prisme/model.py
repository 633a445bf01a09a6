"""The model's oracle, where an argmax may rightly fall either way.

A different choice changes the logits of its own position and of no other, since slots start afresh
and edits write to no cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seqconform import Array, Oracle, Trial
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common import language_model
from seqconform.conformance.common.language_model import AXES, Agree
from seqconform.conformance.common.model_equations import Config, Judge, ModelEquations, Vocabulary
from seqconform.conformance.core.errors import Inexact
from seqconform.conformance.numerics import comparator, precision, rounding
from seqconform.conformance.numerics.oracle import widened
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import SLOTS, PrismeConfig
from seqconform.spec.prisme.equations.model import GREEDY, Run, run
from seqconform.spec.tensor import Weights

TRACE_AXES = "B T step"
NO_EDIT, PAIR = "a position without edits", "an edit of a pair"
EARLY_STOP, FULL_BUDGET = "a STOP after some edits", "a position that used its whole budget"
ANY_EDIT = "any edit"
MIXED = (NO_EDIT, ANY_EDIT, FULL_BUDGET, PAIR)
# The most traces that are tried for one position. At a coarse precision there can be millions.
_TRACES = {"float32": 4096, "tf32": 16, "float16": 16, "bfloat16": 16}
_WORK = 2**32  # a large case tries only this many traces, over its weights times its tokens
_FEWEST_TRACES = 16
_STEPS = 2
_LONGEST_JUDGED, _TAIL = 4_500, 96


def first_judged(config: PrismeConfig, length: int) -> int:
    """Each edit reads the whole bank, so of a very long row only the last positions are judged."""
    return length - _TAIL if config.max_budget and length > _LONGEST_JUDGED else 0


@dataclass(frozen=True)
class ModelOracle:
    """The equations on one case."""

    config: Config
    weights: Weights
    tokens: Array
    first: int = 0  # the first position that it scores

    def following(self, trace: Array | None, weights: Weights | None = None) -> Run:
        given = widened(precision.stored(self.weights)) if weights is None else weights
        return run(PrismeConfig(**self.config), given, self.tokens, trace, self.first)

    @cached_property
    def greedy(self) -> Run:
        return self.following(None)

    def along(self, trace: Array | None = None) -> Oracle:
        """The logits and every Q that is not −inf, when `trace` or the exact argmax chooses."""
        return self._along_greedy if trace is None else self._along(trace)

    @cached_property
    def _along_greedy(self) -> Oracle:
        return self._along(self.greedy.actions)

    def _along(self, trace: Array) -> Oracle:
        def results(weights: Weights) -> tuple[Array, Array]:
            known = trace is self.greedy.actions and not rounding.is_on()
            result = self.greedy if known else self.following(trace, weights)
            return result.logits, np.where(np.isinf(result.values), 0, result.values)

        return Oracle(results, self.weights)

    @cached_property
    def _tie(self) -> float:
        return comparator.limit(self.along()[1])

    def rivals(self, result: Run) -> Array:
        """[B,T,8,25]: the actions not taken whose Q is within its limit of the best."""
        near = result.values >= result.values.max(axis=-1, keepdims=True) - self._tie
        return near & (np.arange(STOP + 1) != result.actions[..., None])

    @property
    def tied(self) -> Array:
        """[B,T]: the positions with a near-tie at some step."""
        return np.asarray(self.rivals(self.greedy).any(axis=(2, 3)))

    def record_depths(self, trial: Trial) -> None:
        depths, actions = self.greedy.depths, self.greedy.actions
        budget = self.config["max_budget"]
        trial.saw(NO_EDIT, (depths == 0).any())
        trial.saw(ANY_EDIT, depths.any())
        trial.saw(EARLY_STOP, ((depths > 0) & (depths < budget)).any())
        trial.saw(FULL_BUDGET, budget and (depths == budget).any())
        trial.saw(PAIR, ((actions >= SLOTS) & (actions < STOP)).any())

    def require_logits(self, trial: Trial, what: str, logits: Array) -> None:
        """Each position has the logits of some trace whose every action is best within rounding."""
        oracle = self.along()[0]
        try:
            trial.close(what, logits, oracle, AXES)
        except Inexact:
            trial.margins.pop()
            clear = ~self.tied[..., None]  # no trace can mend these, so the search may be spared
            trial.agree(what, logits * clear, oracle.exact * clear, oracle, AXES)
            nearest, settled = self._nearest(logits)
            trial.agree(what, logits * settled, nearest * settled, oracle, AXES)

    def require_forward(self, trial: Trial, model: Model) -> None:
        self.require_logits(trial, "logits", model.forward(self.tokens))
        self.record_depths(trial)

    def agreement(self, trial: Trial, stated: float | None = None) -> Agree:
        """Two of a model's own results may part at as many positions as have a near-tie."""
        strictly = language_model.agreement(trial, self.along()[0], stated)

        def agree(what: str, actual: Array, expected: Array) -> None:
            try:
                strictly(what, actual, expected)
            except Inexact:
                trial.margins.pop()
                gaps = np.abs(actual - expected).max(axis=-1, keepdims=True)
                kept = np.full(gaps.shape, True)
                kept.flat[np.argsort(-gaps, axis=None)[: self.tied.sum()]] = False
                strictly(what, actual * kept, expected * kept)

        return agree

    def _nearest(self, logits: Array) -> tuple[Array, Array]:
        """Per position, the logits nearest to these among the traces that part at near-ties.

        Also [B,T,1]: whether all such traces were tried. Each run tries one for every position.
        """
        nearest, size = self.greedy.logits, sum(array.size for array in self.weights.values())
        untried: dict[Any, list[list[int]]] = {(b, t): [[]] for b, t in np.argwhere(self.tied)}
        affordable = max(_FEWEST_TRACES, _WORK // (size * self.tokens.size))
        for _ in range(min(_TRACES[precision.current().name], affordable)):
            starts = {place: queue.pop(0) for place, queue in untried.items() if queue}
            if not starts:
                break
            trace = np.full(self.greedy.actions.shape, GREEDY)
            for place, start in starts.items():
                trace[place][: len(start)] = start
            result = self.following(trace)
            for row, t, step, action in np.argwhere(self.rivals(result)):
                if (row, t) in starts and step >= len(starts[row, t]):
                    untried[row, t].append([*result.actions[row, t, :step], action])
            new, old = (np.abs(logits - each).max(axis=-1) for each in (result.logits, nearest))
            nearest = np.where((new < old)[..., None], result.logits, nearest)
        settled = [not untried.get(place) for place in np.ndindex(self.tied.shape)]
        return nearest, np.reshape(settled, (*self.tied.shape, 1))


def by_every_route(model: Model, tokens: Array) -> dict[str, Array]:
    """The logits of `forward`, and those of a few steps and an `extend` over the rest."""
    cached, state = model.steps(tokens[:, :_STEPS])
    if model.has("extend") and tokens.shape[1] > _STEPS:
        cached = np.concatenate([cached, model.extend(tokens[:, _STEPS:], state)[0]], axis=1)
    return {"a logit of `forward`": model.forward(tokens), "a decoded logit": cached}


def despite_near_ties(
    trial: Trial, compare: Callable[..., None], vocab: int, *token_arrays: Array
) -> None:
    """Run `compare(*token_arrays)`, which holds a model's logits to its own.

    The oracle need not know its weights or all of its rows. So a difference at a single position is
    put to the test again with every token replaced: a near-tie does not recur, and a fault does.
    """

    def at_one_position(inexact: Inexact) -> bool:
        return sum(error >= 1 for error in inexact.difference.error_by_position) == 1

    replaced = [(tokens + 1) % vocab for tokens in token_arrays]
    language_model.retrying(trial, compare, [token_arrays, replaced], at_one_position)


def _equations(config: Config, weights: Weights, tokens: Array, prefilled: int) -> Judge:
    first = first_judged(PrismeConfig(**config), tokens.shape[1])
    oracle = ModelOracle(config, weights, tokens, first)
    note = f" (T counts from {first:,})" if first else ""
    return lambda trial, what, logits: oracle.require_logits(trial, what + note, logits[:, first:])


def _logits(config: Config, weights: Weights, tokens: Array, prefilled: int) -> Oracle | None:
    if first_judged(PrismeConfig(**config), tokens.shape[1]):
        return None
    oracle = ModelOracle(config, weights, tokens)
    return None if oracle.tied.any() else oracle.along()[0]


EQUATIONS = ModelEquations(
    lambda config: Vocabulary(config["vocab"]),
    _equations,
    _logits,
    lambda config: "prisme.cache.equations",
)
