"""Looks for a case that breaks one check, and has hypothesis shrink it."""

import contextlib
import math
import time
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Flaky

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.supports import Shape
from seqconform.conformance.checks.caller import Use
from seqconform.conformance.checks.check import Case, Cases, Check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core import scope
from seqconform.conformance.core.errors import NotOffered, OutOfRange, Overran, Unsupported
from seqconform.conformance.core.results import Dtype, Margin
from seqconform.conformance.search import sampler
from seqconform.conformance.search.case import Failure, at_precision, run_case
from seqconform.conformance.worker.wire import map_leaves

_EFFORT = {"quick": 0.25, "standard": 1, "deep": 10}
_SPARING_EFFORT = 1 / 2
QUICK_SHARE = 4  # it runs one in this many of the cases that other profiles always run
_EXTRA_CASES = 60  # how long to go on drawing for a situation that has not come up
_RESTARTS_TO_SHRINK = 8  # each costs an import of the adapter
_CLEAR_EXCESS = 20  # limits
SOMETHING_JUDGED = "an expected value that is larger than its limit"

Seen = TypeVar("Seen")


class Expected(NamedTuple):
    """The failures that were declared for a clause. A search goes on past these, for any other."""

    wrong_numbers: bool = False
    unusable: bool = False

    def covers(self, failure: Failure) -> bool:
        return self.unusable if failure.unusable else self.wrong_numbers


@dataclass
class Findings:
    missing: set[str]  # needed situations that have not come up
    cases: int = 0
    seen: set[str] = field(default_factory=set)
    declines: list[NotOffered] = field(default_factory=list)
    margins: dict[str, Margin] = field(default_factory=dict)
    sizes: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    shapes: set[Shape] = field(default_factory=set)
    unsupported: str = ""  # a call that was not made, for its sizes
    failure: Failure | None = None
    expected_failure: Failure | None = None  # the first that was declared
    uses: set[Use] = field(default_factory=set)
    gave_nothing: bool = False  # whether zeros or NaNs left some case with nothing to judge
    swamped: bool = False  # as in a `Trial`, of any case
    used: list[float] = field(default_factory=list)  # per decisive case, the share of its limit

    def keep(self, trial: Trial, outcome: object) -> None:
        self.uses |= trial.use_log
        self.shapes |= trial.shapes
        self.gave_nothing |= trial.gave_zeros or (trial.gave_nan and not trial.judged)
        self.swamped |= trial.swamped
        if outcome is None:
            self.cases += 1
            if trial.decisive:
                self.used.append(max((margin.used for margin in trial.margins), default=0.0))
            self.seen |= trial.situations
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


def search(
    adapter: Adapter,
    check: Check,
    shrink_seconds: float,
    dtype: Dtype | None = None,
    expected: Expected | None = None,
    hasty: bool = False,
    on_failure: Callable[[Failure], None] = lambda failure: None,
) -> Findings:
    """`dtype` is the precision to judge at, if not the run's own. `on_failure` gets the first."""
    plan = adapter.plan
    run = _Search(
        adapter,
        check,
        shrink_seconds,
        dtype or plan.dtype,
        expected or Expected(),
        hasty,
        on_failure,
    )
    with drawing_for(adapter, check, dtype):
        if adapter.user_model:
            assert check.user_cases is not None
            listed = list(enumerate(check.user_cases(adapter.user_model)))
        else:
            run.draw_until_enough()
            listed = list(enumerate(check.always()))
            if plan.profile == "quick" and listed:
                listed = listed[plan.seed % min(QUICK_SHARE, len(listed)) :: QUICK_SHARE]
        for index, cases in listed:
            if not run.ended:
                run.draw_one(cases, index)
        if check.shrink and run.findings.failure:
            run.shrink_by_the_check(run.findings.failure)
    return run.findings


@contextlib.contextmanager
def drawing_for(adapter: Adapter, check: Check, dtype: Dtype | None = None) -> Iterator[None]:
    operations = adapter.specs.clauses[check.clause].operations
    supported = dict(ChainMap(*(dict(adapter.supports.get(name, {})) for name in operations)))
    ties = dict(ChainMap(*(dict(adapter.ties.get(name, {})) for name in operations)))
    within_scope = scope.within(profile=adapter.plan.profile, supported=supported, ties=ties)
    with at_precision(adapter, check.clause, dtype), within_scope:
        yield


def some_cases(check: Check, count: int, look_at: Callable[[Case], Seen]) -> list[Seen]:
    """What is seen in `count` drawn cases and in those that always run, whatever the run's seed."""
    seen: list[Seen] = []

    def examine(drawn: _Drawn | None) -> None:
        if drawn is not None:
            seen.append(look_at(drawn.case))

    _explore(check.cases.map(_Drawn), examine, count, check.clause)
    for index, cases in enumerate(check.always()):
        _explore(_after_none(cases), examine, 2, f"{check.clause} {index}")
    return seen


def _after_none(cases: Cases) -> st.SearchStrategy[_Drawn | None]:
    """Hypothesis's simplest case comes first. It would be dear to build, so it is none at all."""
    return st.integers(0, 2**30).flatmap(lambda n: cases.map(_Drawn) if n else st.none())


class _Search:
    def __init__(
        self,
        adapter: Adapter,
        check: Check,
        shrink_seconds: float,
        dtype: Dtype,
        expected: Expected,
        hasty: bool,
        on_failure: Callable[[Failure], None],
    ) -> None:
        self.adapter, self.check, self.dtype = adapter, check, dtype
        self.findings = Findings(missing={*check.needs, SOMETHING_JUDGED})
        self._expected, self._hasty, self._examined = expected, hasty, 0
        self._least_excess, self._on_failure = 0.0, on_failure
        self._outlines: set[str] = set()
        self._seed = f"{adapter.plan.seed} {check.clause}"
        self._shrink_seconds, self._shrink_until = shrink_seconds, math.inf

    @property
    def ended(self) -> bool:
        return self._shrink_until < math.inf

    def draw_until_enough(self) -> None:
        check, findings = self.check, self.findings
        effort = _EFFORT[self.adapter.plan.profile] * (_SPARING_EFFORT if scope.is_sparing() else 1)
        wanted = check.simplest + math.ceil(check.examples * effort)
        skip = not check.simplest  # hypothesis always begins with the simplest case

        def examine(drawn: _Drawn) -> None:
            nonlocal skip
            if skip:
                skip = False
                return
            self._examine(drawn.case)
            enough = self._examined >= wanted
            too_coarse = findings.missing == {SOMETHING_JUDGED} and findings.cases >= 3 * wanted
            decided = findings.declines or findings.expected_failure
            hopeless = decided or (too_coarse and self.dtype != "float32")
            if findings.failure is None and enough and (hopeless or not findings.missing):
                raise _Finished

        _explore(check.cases.map(_Drawn), examine, wanted + _EXTRA_CASES, self._seed)

    def draw_one(self, cases: Cases, index: int) -> None:
        def examine(drawn: _Drawn | None) -> None:
            if drawn is not None:
                if self.findings.failure is None and self._is_a_repeat(drawn.case):
                    raise _Finished
                self._examine(drawn.case)
                if self.findings.failure is None:
                    raise _Finished

        _explore(_after_none(cases), examine, 2, f"{self._seed} {index}")

    def _is_a_repeat(self, case: Case) -> bool:
        """Large declared sizes move many size cases to one shape. A sparing run has it once."""
        if not ("rung" in case and "inputs" in case and scope.is_sparing()):
            return False
        regimes = {name: each for name, each in case["rung"].items() if type(each) is not int}
        outline = repr([regimes, map_leaves(lambda x: getattr(x, "shape", x), case["inputs"])])
        is_known = outline in self._outlines
        self._outlines.add(outline)
        return is_known

    def shrink_by_the_check(self, first: Failure) -> None:
        """Smaller cases are judged in haste, so the last is kept only if it fails at leisure."""
        assert self.check.shrink
        smallest = first

        def failure_of(case: Case, hasty: bool) -> Failure | None:
            found = run_case(self.adapter, self.check, case, self.dtype, hasty=hasty)[1]
            if not self.adapter.alive and self.adapter.restarts >= _RESTARTS_TO_SHRINK:
                self._shrink_until = 0
            if not isinstance(found, Failure) or found.manner != first.manner:
                return None
            return found if found.excess >= self._least_excess else None

        def fails(case: Case) -> bool:
            nonlocal smallest
            found = failure_of(case, hasty=True) if time.monotonic() < self._shrink_until else None
            smallest = found or smallest
            return found is not None

        self.check.shrink(first.case, fails)
        if smallest is not first:
            self.findings.failure = failure_of(smallest.case, hasty=False) or first

    def _examine(self, case: Case) -> None:
        adapter, findings = self.adapter, self.findings
        started = time.monotonic()
        # Once wrong numbers have been seen as declared, only something worse is of interest.
        lenient = self._expected.wrong_numbers and findings.expected_failure is not None
        trial, outcome = run_case(
            adapter, self.check, case, self.dtype, hasty=self._hasty, lenient=lenient
        )
        if findings.failure is None:
            findings.keep(trial, outcome)
            self._examined += not isinstance(outcome, OutOfRange)
        if isinstance(outcome, Failure) and self._expected.covers(outcome):
            findings.expected_failure = findings.expected_failure or outcome
            if not adapter.alive or isinstance(outcome.cause, Overran):
                self._shrink_until = 0  # each further one would cost an import, or a timeout
            elif not lenient and not outcome.unusable:
                return self._examine(case)
            outcome = None
        if isinstance(outcome, Failure):
            if findings.failure is None:
                self._on_failure(outcome)
            # Shrinking stops by the clock, so it must never turn a fail into an error or back.
            # Nor may it end on a case that only just fails, which would be hard to debug.
            self._least_excess = self._least_excess or min(outcome.excess / 2, _CLEAR_EXCESS)
            first = findings.failure or outcome
            alike = (outcome.kind, outcome.unusable) == (first.kind, first.unusable)
            if alike and outcome.excess >= self._least_excess:
                findings.failure = outcome
            crashing = not adapter.alive and adapter.restarts >= _RESTARTS_TO_SHRINK
            slow = time.monotonic() - started > self._shrink_seconds
            dear = crashing or slow or isinstance(outcome.cause, Overran)
            seconds = 0 if dear else self._shrink_seconds
            self._shrink_until = min(self._shrink_until, time.monotonic() + seconds)
        if time.monotonic() >= self._shrink_until or (findings.failure and self.check.shrink):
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
    # A failure that does not repeat (Flaky) is a failure all the same, and is already recorded.
    with scope.within(seed=seed), contextlib.suppress(_Finished, _Failed, Flaky):
        settings(hypothesis.given(drawn)(examine))()
