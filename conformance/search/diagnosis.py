"""Looks for the cause of a failure by running its case again, with one thing changed at a time."""

import bisect
import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checks.check import Case, Check, Property
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import (
    Broke,
    Inexact,
    Misfit,
    NotOffered,
    OutOfRange,
    Overran,
    Violation,
)
from seqconform.conformance.search.case import Failure, judging, run_case
from seqconform.conformance.search.hints import Hints
from seqconform.spec.tensor import Weights

Config: TypeAlias = Mapping[str, Any]
Silence: TypeAlias = Callable[[Weights], Weights]
Neighbours: TypeAlias = Iterator[tuple[str, Iterator[Sequence[Case]]]]
"""Each config field that can vary. Per other value of it, a few cases like the failing one."""

_REPEATS, _REPEAT_SECONDS = 8, 2.0
_SLOW_SECONDS = 10.0  # a case that takes longer is only repeated
_FIELDS_SECONDS = 15.0  # fields that are not tried by then may matter
_BORDERLINE = 2  # limits: any change to such a case may hide its fault
_SHORT_ROWS = (9, 33, 130)


@dataclass(frozen=True)
class Stage:
    """A part of a model, and the weights and config fields that switch it off."""

    name: str
    silence: Silence
    fields: Config = field(default_factory=dict)


@dataclass(frozen=True)
class Ablations:
    """How to take an architecture's model apart: ABLATIONS in `conformance/<spec>/ablations.py`."""

    compare: Property  # holds a model of `config` and `weights` to its equations on `tokens`
    stages: Callable[[Config], Sequence[Stage]]  # in the order in which they act
    neighbours: Callable[[Case], Neighbours]
    # The weights under which every part of a case's model shows, if its check alters them.
    usual_weights: Callable[[Case], Weights] | None = None


@dataclass(frozen=True)
class Diagnosis:
    flaky: bool = False
    tf32: bool = False
    notes: tuple[str, ...] = ()
    fields: Config | None = None  # of the model's config, those that the failure depends on
    inputs: Mapping[str, str] | None = None  # the case, if its check describes it
    script: str = ""


def diagnose(
    adapter: Adapter, check: Check, failure: Failure, ablations: Ablations | None
) -> Diagnosis:
    if isinstance(failure.cause, Overran) or not adapter.alive:
        return Diagnosis()  # each repeat would cost a timeout, or an import
    reruns = _Reruns(adapter, check, failure)
    if not reruns.repeats():
        return Diagnosis(flaky=True)
    if reruns.seconds > _SLOW_SECONDS:
        return Diagnosis(tf32=reruns.hints.tf32_would_explain())
    if isinstance(failure.cause, Misfit):  # it has no numbers to explain
        return Diagnosis(notes=tuple(filter(None, [reruns.hints.common_mistake(failure.case)])))
    model = failure.model if ablations and "tokens" in failure.case else None
    if model:
        reruns.shorten()
    match = reruns.hints.common_mistake(failure.case)
    tf32, notes, fields = not match and reruns.hints.tf32_would_explain(), [match], None
    if ablations and model and failure.excess >= _BORDERLINE:
        notes.append(reruns.first_departure(ablations, *model))
        fields = reruns.fields_that_matter(ablations, model[0])
    return Diagnosis(tf32=tf32, notes=tuple(filter(None, notes)), fields=fields)


def explained(adapter: Adapter, check: Check, failure: Failure) -> Diagnosis:
    """By a check that explains its own failures."""
    assert check.explain
    if not isinstance(failure.cause, Overran):
        unexplained = contextlib.suppress(Broke, NotOffered, OutOfRange, Violation)
        with judging(adapter, check.clause), unexplained:
            adapter.release()
            told = check.explain(Trial(adapter, adapter.specs.clauses[check.clause]), failure.case)
            if told is None:
                return Diagnosis(flaky=True)
            tf32 = adapter.plan.device != "cpu" and rounding_only(adapter, check, failure).tf32
            return Diagnosis(tf32=tf32, notes=told.notes, inputs=told.inputs, script=told.script)
    return Diagnosis()


def rounding_only(adapter: Adapter, check: Check, failure: Failure) -> Diagnosis:
    """For a failure that follows from another, and for `replay` with its breakpoints."""
    return Diagnosis(tf32=Hints(adapter, check, failure).tf32_would_explain())


class _Reruns:
    def __init__(self, adapter: Adapter, check: Check, failure: Failure) -> None:
        self._adapter, self._check, self._failure = adapter, check, failure
        self.seconds = 0.0  # of one run of the case

    def repeats(self) -> bool:
        started = time.monotonic()
        for count in range(1, _REPEATS + 1):
            if run_case(self._adapter, self._check, self._failure.case)[1] is None:
                return False
            self.seconds = (time.monotonic() - started) / count
            if self.seconds * count > _REPEAT_SECONDS:
                break
        return True

    @property
    def hints(self) -> Hints:
        return Hints(self._adapter, self._check, self._failure)

    def shorten(self) -> None:
        """Go on with the start of the rows, if that fails alike: many runs are to come."""
        case, cause = self._failure.case, self._failure.cause
        for length in (each for each in _SHORT_ROWS if each < case["tokens"].shape[1]):
            cut = {name: case[name][:, :length] for name in ("tokens", "others") if name in case}
            outcome = run_case(self._adapter, self._check, case | cut)[1]
            alike = isinstance(outcome, Failure) and type(outcome.cause) is type(cause) is Inexact
            if isinstance(outcome, Failure) and alike and outcome.excess >= _BORDERLINE:
                self._failure = outcome
                return

    def first_departure(self, ablations: Ablations, config: Config, weights: Weights) -> str:
        """Switch the model's parts off from the last, in it and in the equations alike."""
        case, usual = self._failure.case, ablations.usual_weights
        if self._failure.kind is not Violation or not self._adapter.implementation.loads_weights:
            return ""
        weights = usual(case) if usual and not self._adapter.plan.own else weights
        stages = ablations.stages(config)
        compare = replace(self._check, holds=ablations.compare)

        @functools.cache
        def outcome_up_to(last: int) -> object:
            quieter = {"config": config, "weights": weights, "tokens": case["tokens"]}
            for stage in stages[:last:-1]:
                quieter["config"] = {**quieter["config"], **stage.fields}
                quieter["weights"] = stage.silence(quieter["weights"])
            outcome = run_case(self._adapter, compare, quieter, hasty=True)[1]
            return outcome.kind if isinstance(outcome, Failure) else outcome

        def departs(last: int) -> bool:
            return outcome_up_to(last) is Violation

        if not departs(len(stages) - 1):
            return ""
        first = bisect.bisect_left(range(len(stages)), True, key=departs)
        if first and outcome_up_to(first - 1) is not None:  # it was neither right nor wrong there
            return ""
        return f"first part that departs from the equations: {stages[first].name}"

    def fields_that_matter(self, ablations: Ablations, built: Config) -> Config | None:
        """Those with another value at which the case does not fail as it did."""
        operations = self._adapter.specs.clauses[self._check.clause].operations
        if self._adapter.plan.own or self._adapter.shapes.keys() & operations:
            return None  # no other config fits those weights, or each would be compiled anew
        case, until = self._failure.case, time.monotonic() + _FIELDS_SECONDS

        def still_fails(neighbour: Case) -> bool:
            if time.monotonic() > until:
                return False
            outcome = run_case(self._adapter, self._check, neighbour, hasty=True)[1]
            return isinstance(outcome, Failure) and outcome.kind is self._failure.kind

        config = {**built, **case.get("config", {}), **case.get("options", {})}
        return {
            name: config[name]
            for name, values in ablations.neighbours(case)
            if not all(any(map(still_fails, cases)) for cases in values)
        }
