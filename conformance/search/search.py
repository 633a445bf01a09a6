"""Looks for a case that breaks one check, and has hypothesis shrink it."""

import contextlib
import math
import time
import traceback
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import Flaky

from seqconform.conformance.adapters import readings
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checkpoints import user_model
from seqconform.conformance.checks import scope
from seqconform.conformance.checks.caller import SentCall
from seqconform.conformance.checks.check import Case, Cases, Check
from seqconform.conformance.checks.model import Scored
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import (
    Broke,
    Inexact,
    NotOffered,
    OutOfRange,
    Overran,
    Unsupported,
    Violation,
)
from seqconform.conformance.core.results import Dtype, Margin
from seqconform.conformance.numerics import precision
from seqconform.conformance.search import sampler
from seqconform.spec.architecture import all_clauses, all_operations
from seqconform.spec.clause import DOCUMENTS_OWN
from seqconform.spec.departure import replaced
from seqconform.spec.tensor import Weights

_EFFORT = {"quick": 0.25, "standard": 1, "deep": 10}
_QUICK_SHARE = 4  # it runs one in this many of the cases that other profiles always run
_EXTRA_CASES = 60  # how long to go on drawing for a situation that has not come up
_RESTARTS_TO_SHRINK = 8  # each costs an import of the adapter
_CLEAR_EXCESS = 20  # limits
SOMETHING_JUDGED = "an expected value that is larger than its limit"


@dataclass(frozen=True)
class Failure:
    case: Case
    cause: Violation | Broke
    output: str
    model: tuple[Mapping[str, Any], Weights] | None = None  # the last that the case built
    excess: float = math.inf  # its error in limits, if a limit decided it
    sent_calls: Sequence[SentCall] = ()
    scored: Scored | None = None

    @property
    def kind(self) -> type[Exception]:
        return Violation if isinstance(self.cause, Violation) else type(self.cause)


@dataclass
class Findings:
    missing: set[str]  # needed situations that have not come up
    cases: int = 0
    declines: list[NotOffered] = field(default_factory=list)
    margins: dict[str, Margin] = field(default_factory=dict)
    sizes: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    unsupported: str = ""  # a call that was not made, for its sizes
    failure: Failure | None = None
    wrong: Failure | None = None  # the first wrong result, in a search that is for errors

    def keep(self, trial: Trial, outcome: object) -> None:
        if outcome is None:
            self.cases += 1
            self.missing -= trial.situations | ({SOMETHING_JUDGED} if trial.decisive else set())
            for name, size in trial.sizes if trial.decisive else ():
                self.sizes[name].add(size)
        elif isinstance(outcome, NotOffered):
            self.declines.append(outcome.with_traceback(None))
        elif isinstance(outcome, Unsupported):
            self.unsupported = str(outcome)
        for margin in trial.margins:
            if margin.error >= self.margins.get(margin.limit, margin).error:
                self.margins[margin.limit] = margin


class _Finished(BaseException):
    """Leaves hypothesis early. It would treat an `Exception` as a failure to shrink."""


class _Failed(Exception):
    """Hypothesis sees every failure as this one, whichever comparison raised it."""


@dataclass(frozen=True, repr=False)
class _Drawn:
    case: Case

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        """Spare hypothesis the printing of large arrays."""


Ran: TypeAlias = tuple[Trial, Failure | NotOffered | OutOfRange | None]


def run_case(adapter: Adapter, check: Check, case: Case, dtype: Dtype | None = None) -> Ran:
    """Under the adapter's readings. The document's own clauses allow undeclared ones too."""
    clause, declared = all_clauses()[check.clause], adapter.implementation.readings
    open_point = clause.basis in DOCUMENTS_OWN and clause.reading not in declared and clause.reading
    with replaced(*(each.replacements for each in adapter.departures)):
        ran = _run(adapter, check, case, dtype)
        if open_point and isinstance(ran[1], Failure) and isinstance(ran[1].cause, Inexact):
            for choice in readings.choices_of(open_point):
                with replaced(choice.replacements):
                    again = _run(adapter, check, case, dtype)
                if again[1] is None:
                    return again
    return ran


def _declared(dtype: Dtype, clause: str) -> contextlib.AbstractContextManager[None]:
    names = all_clauses()[clause].operations
    return precision.declared(dtype, [all_operations()[name] for name in names])


@contextlib.contextmanager
def judging(adapter: Adapter, clause: str) -> Iterator[None]:
    """Within this, the equations run as they do for the adapter on that clause."""
    readings_taken = replaced(*(each.replacements for each in adapter.departures))
    with readings_taken, _declared(adapter.plan.dtype, clause), np.errstate(all="ignore"):
        yield


def _run(adapter: Adapter, check: Check, case: Case, dtype: Dtype | None) -> Ran:
    trial = Trial(adapter, all_clauses()[check.clause])
    cause: Violation | Broke
    try:
        adapter.release()
        adapter.stretching = "rung" in case
        # The comparator reports NaNs, so NumPy's warnings would be noise.
        with _declared(dtype or adapter.plan.dtype, check.clause), np.errstate(all="ignore"):
            case = precision.stored(case)
            check.run(trial, case)
        return trial, None
    except (NotOffered, OutOfRange) as unjudged:
        return trial, unjudged
    except (Violation, Broke) as error:
        cause = error
    except Exception as error:  # e.g. an index out of range in what the implementation returned
        cause = Broke(f"the check could not use the results: {error!r}", traceback.format_exc())
    output = adapter.take_output() + getattr(cause, "traceback", "")
    excess = trial.margins[-1].used if isinstance(cause, Inexact) else math.inf
    return trial, Failure(case, cause, output, trial.built, excess, trial.sent_calls, trial.scored)


def search(
    adapter: Adapter,
    check: Check,
    shrink_seconds: float,
    dtype: Dtype | None = None,
    for_errors: bool = False,
) -> Findings:
    """`dtype` is the precision to judge at, if not the run's own.

    A search `for_errors` goes on past wrong results, to a crash that they would hide.
    """
    plan, operations = adapter.plan, all_clauses()[check.clause].operations
    supported = dict(ChainMap(*(dict(adapter.supports.get(name, {})) for name in operations)))
    ties = dict(ChainMap(*(dict(adapter.ties.get(name, {})) for name in operations)))
    run = _Search(adapter, check, shrink_seconds, dtype or plan.dtype, for_errors)
    within_scope = scope.within(profile=plan.profile, supported=supported, ties=ties)
    with _declared(run.dtype, check.clause), within_scope:
        if plan.own:
            assert check.user_cases is not None
            listed = list(enumerate(check.user_cases(user_model.of(plan))))
        else:
            run.draw_until_enough()
            listed = list(enumerate(check.always()))
            if plan.profile == "quick" and listed:
                listed = listed[plan.seed % min(_QUICK_SHARE, len(listed)) :: _QUICK_SHARE]
        for index, cases in listed:
            if run.findings.failure is None:
                run.draw_one(cases, index)
    run.findings.failure = run.findings.failure or run.findings.wrong
    return run.findings


class _Search:
    def __init__(
        self, adapter: Adapter, check: Check, shrink_seconds: float, dtype: Dtype, for_errors: bool
    ) -> None:
        self.adapter, self.check, self.dtype = adapter, check, dtype
        # The user's weights need not bring about the situations that ours are made for.
        needs = () if adapter.plan.own else check.needs
        self.findings = Findings(missing={*needs, SOMETHING_JUDGED})
        self._for_errors, self._examined = for_errors, 0
        self._least_excess = 0.0
        self._seed = f"{adapter.plan.seed} {check.clause}"
        self._shrink_seconds, self._shrink_until = shrink_seconds, math.inf

    def draw_until_enough(self) -> None:
        check, findings = self.check, self.findings
        wanted = check.simplest + math.ceil(check.examples * _EFFORT[self.adapter.plan.profile])
        skip = not check.simplest  # hypothesis always begins with the simplest case

        def examine(drawn: _Drawn) -> None:
            nonlocal skip
            if skip:
                skip = False
                return
            self._examine(drawn.case)
            enough = self._examined >= wanted
            too_coarse = findings.missing == {SOMETHING_JUDGED} and findings.cases >= 3 * wanted
            hopeless = (
                findings.declines or findings.wrong or (too_coarse and self.dtype != "float32")
            )
            if findings.failure is None and enough and (hopeless or not findings.missing):
                raise _Finished

        _explore(check.cases.map(_Drawn), examine, wanted + _EXTRA_CASES, self._seed)

    def draw_one(self, cases: Cases, index: int) -> None:
        def examine(drawn: _Drawn | None) -> None:
            if drawn is not None:
                self._examine(drawn.case)
                if self.findings.failure is None:
                    raise _Finished

        # Hypothesis's simplest case comes first. It would be dear to build, so it is none at all.
        gated = st.integers(0, 2**30).flatmap(lambda n: cases.map(_Drawn) if n else st.none())
        _explore(gated, examine, 2, f"{self._seed} {index}")

    def _examine(self, case: Case) -> None:
        adapter, findings = self.adapter, self.findings
        started = time.monotonic()
        trial, outcome = run_case(adapter, self.check, case, self.dtype)
        if findings.failure is None:
            findings.keep(trial, outcome)
            self._examined += not isinstance(outcome, OutOfRange)
        if self._for_errors and isinstance(outcome, Failure) and outcome.kind is Violation:
            findings.wrong = findings.wrong or outcome
            return
        if isinstance(outcome, Failure):
            # Shrinking stops by the clock, so it must never turn a fail into an error or back.
            # Nor may it end on a case that only just fails, which would be hard to debug.
            self._least_excess = self._least_excess or min(outcome.excess / 2, _CLEAR_EXCESS)
            alike = outcome.kind is (findings.failure or outcome).kind
            if alike and outcome.excess >= self._least_excess:
                findings.failure = outcome
            crashing = not adapter.alive and adapter.restarts >= _RESTARTS_TO_SHRINK
            slow = time.monotonic() - started > self._shrink_seconds
            dear = crashing or slow or isinstance(outcome.cause, Overran)
            seconds = 0 if dear else self._shrink_seconds
            self._shrink_until = min(self._shrink_until, time.monotonic() + seconds)
        if time.monotonic() >= self._shrink_until:
            raise _Finished
        if outcome is not None and outcome is findings.failure:
            raise _Failed


def _explore(
    drawn: st.SearchStrategy[Any], examine: Callable[[Any], None], most: int, seed: str
) -> None:
    # Every setting is given, so that neither a profile nor a CI variable can change a verdict.
    settings = hypothesis.settings(
        backend=sampler.BACKEND,
        max_examples=most,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        database=None,
        deadline=None,
        derandomize=True,
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    sampler.SEED.set(seed)
    # A failure that does not repeat (Flaky) is a failure all the same, and is already recorded.
    with contextlib.suppress(_Finished, _Failed, Flaky):
        settings(hypothesis.given(drawn)(examine))()
