"""The checks of the `training` clauses, and the cases that they draw."""

import math

import numpy as np
from hypothesis import strategies as st

from seqconform.conformance.checks.check import Case, Cases, Check, Property
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.part import Inputs, Part
from seqconform.conformance.common.sizes import pinned
from seqconform.conformance.core import scope
from seqconform.conformance.core.errors import OutOfRange
from seqconform.conformance.numerics.precision import stored
from seqconform.conformance.search.search import QUICK_SHARE
from seqconform.conformance.uses.learner import (
    KernelLearner,
    ModelLearner,
    require_gradients_offered,
)
from seqconform.conformance.uses.own_results import shrunk
from seqconform.conformance.uses.subject import Subject
from seqconform.conformance.uses.training_run import Scenario, TrainingRun
from seqconform.spec.tensor import Array, Weights

# Lengths that other clauses do not draw, so that a table for one is first made here.
_LENGTHS, _LONG, _NEXT_LENGTH = (19, 1), 70, 11
_MOST_CHEAP_WEIGHTS = 1_000_000


def of_a_kernel(subject: Subject) -> Check:
    part = subject.equations if isinstance(subject.equations, Part) else Part(subject.operation, id)

    def holds(
        trial: Trial,
        inputs: Inputs,
        seed: int,
        next_step: Case,
        brief: bool = False,
        losses_only: bool = False,
        graphs_only: bool = False,
    ) -> None:
        require_gradients_offered(trial)
        third = subject.fixture("inputs", trial, next_step)
        untrained = [*part.untrained, *part.unused(inputs), *part.unused(third)]
        learner = KernelLearner(trial, seed, untrained)
        second = learner.moved(inputs, lambda array: shrunk(array, 0.5, seed))
        if any(map(part.is_random, (inputs, third))):
            raise OutOfRange("no one result is right")
        # Another shape would cost a compilation, in JAX too.
        if not learner.loop or trial.operation.name in trial.adapter.compiles_for:
            third = second
        run = TrainingRun(learner, stored([inputs, second, third]), not brief)
        scenarios = run.scenarios_of_graphs if graphs_only else run.scenarios
        for scenario in [run.partial_losses] if losses_only else scenarios:
            scenario()

    def cases(*lengths: int) -> Cases:
        return _two_steps(subject.cases, lengths)

    def long_rows() -> list[Cases]:
        """A spec draws few cases of a kernel that is dear to run."""
        if subject.base.examples <= 6 or scope.current().profile == "quick":
            return []
        # Drawn gates may let no gradient reach back from the last token. A size case's do.
        lasting = _two_steps(subject.plain_size_case(), (_LONG,))
        losses = lasting.map(lambda case: case | {"losses_only": True})
        graphs = lasting.map(lambda case: case | {"brief": True, "graphs_only": True})
        return [graphs, losses, *scope.by_profile([], [cases(_LONG)])]

    return subject.check(
        holds,
        cases(*_LENGTHS),
        examples=min(len(_LENGTHS), math.ceil(subject.base.examples / 6)),
        simplest=False,
        always=long_rows,
        uses_equations=False,
    )


@st.composite
def _two_steps(draw: st.DrawFn, cases: Cases, lengths: tuple[int, ...]) -> Case:
    first = draw(pinned(cases, T=draw(st.sampled_from(lengths))))
    steps = [first, draw(pinned(cases, T=_NEXT_LENGTH))]
    first, second = ({n: x for n, x in each.items() if n != "others"} for each in steps)
    brief = {"brief": True} if scope.current().profile == "quick" else {}
    return first | {"next_step": second} | brief


def is_dear(weights: Weights) -> bool:
    """Such a model is spared the scenarios that add least."""
    return sum(each.size for each in weights.values()) > _MOST_CHEAP_WEIGHTS


def model_check(subject: Subject, holds: Property, long_rows: int = 0) -> Check:
    """With one more case whose rows have that length, unless the spec can afford but few cases.

    In the quick profile there is none, and each case names a `part`, for `chosen`.
    """
    affordable = subject.base.examples > 2

    def always() -> list[Cases]:
        wanted = long_rows and affordable and scope.current().profile != "quick"
        return [pinned(subject.cases, T=long_rows)] if wanted else []

    def in_part(case: Case) -> Case:
        quick = scope.current().profile == "quick"
        return case | {"part": case["seed"] % QUICK_SHARE} if quick else case

    return subject.check(
        holds,
        subject.cases.map(in_part),
        examples=min(3, math.ceil(subject.base.examples / 2)),
        simplest=False,
        uses_equations=False,
        always=always,
    )


def chosen(scenarios: list[Scenario], weights: Weights, part: int | None) -> list[Scenario]:
    """A dear model plays only that part of them."""
    return scenarios[part::QUICK_SHARE] if part is not None and is_dear(weights) else scenarios


def of_a_model(subject: Subject) -> Check:
    def holds(
        trial: Trial,
        config: Config,
        weights: Weights,
        tokens: Array,
        seed: int,
        part: int | None = None,
    ) -> None:
        require_gradients_offered(trial)
        learner = ModelLearner(trial, config, weights, seed)
        second = np.roll(tokens[::-1], 1, axis=1)  # a row keeps its tokens, so it stays valid
        rows, length = (max(size - 1, 1) for size in tokens.shape[:2])
        fits = learner.loop and trial.supports("B", rows) and trial.supports("T", length)
        steps = [
            {"tokens": x} for x in (tokens, second, second[:rows, :length] if fits else second)
        ]
        run = TrainingRun(learner, steps, thorough=not is_dear(weights) and tokens.shape[1] < _LONG)
        for scenario in chosen(run.scenarios, weights, part):
            scenario()

    return model_check(subject, holds, _LONG)
