"""Looks for a case that breaks one check, and has hypothesis shrink it."""

import contextlib
import math
import time
import traceback
from collections import ChainMap, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import Flaky

from conformance.harness import own_model, precision, sampler, scope
from conformance.harness.adapter import Adapter
from conformance.harness.check import Case, Cases, Check
from conformance.harness.outcomes import (
    Broke,
    Declined,
    Inexact,
    OutOfRange,
    Overran,
    Unsupported,
    Violation,
)
from conformance.harness.trial import Trial
from conformance.report.model import Dtype, Margin
from spec.architecture import all_clauses

_EFFORT = {"quick": 0.25, "standard": 1, "deep": 10}
_QUICK_SHARE = 4  # it runs one in this many of the cases that other profiles always run
_EXTRA_CASES = 60  # how long to go on drawing for a situation that has not come up
_RESTARTS_TO_SHRINK = 8  # each costs an import of the adapter
SOMETHING_JUDGED = "an expected value that is larger than its limit"


@dataclass(frozen=True)
class Failure:
    case: Case
    cause: Violation | Broke
    output: str

    @property
    def kind(self) -> type[Exception]:
        return Violation if isinstance(self.cause, Violation) else type(self.cause)


@dataclass
class Findings:
    missing: set[str]  # needed situations that have not come up
    cases: int = 0
    declines: list[str] = field(default_factory=list)
    margins: dict[str, Margin] = field(default_factory=dict)
    sizes: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    unsupported: str = ""  # a call that was not made, for its sizes
    failure: Failure | None = None

    def keep(self, trial: Trial, outcome: object) -> None:
        if outcome is None:
            self.cases += 1
            self.missing -= trial.situations | ({SOMETHING_JUDGED} if trial.decisive else set())
            for name, size in trial.sizes if trial.decisive else ():
                self.sizes[name].add(size)
        elif isinstance(outcome, Declined):
            self.declines.append(str(outcome))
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


def run_case(
    adapter: Adapter, check: Check, case: Case, dtype: Dtype | None = None
) -> tuple[Trial, Failure | Declined | OutOfRange | None]:
    trial = Trial(adapter, all_clauses()[check.clause])
    cause: Violation | Broke
    try:
        adapter.release()
        adapter.stretching = "rung" in case
        # The comparator reports NaNs, so NumPy's warnings would be noise.
        with precision.declared(dtype or adapter.plan.dtype), np.errstate(all="ignore"):
            case = precision.stored(case)
            check.run(trial, case)
        return trial, None
    except (Declined, OutOfRange) as unjudged:
        return trial, unjudged
    except (Violation, Broke) as error:
        cause = error
    except Exception as error:  # e.g. an index out of range in what the implementation returned
        cause = Broke(f"the check could not use the results: {error!r}", traceback.format_exc())
    return trial, Failure(case, cause, adapter.take_output() + getattr(cause, "traceback", ""))


def search(
    adapter: Adapter, check: Check, shrink_seconds: float, dtype: Dtype | None = None
) -> Findings:
    """`dtype` is the precision to judge at, if not the run's own."""
    plan, operations = adapter.plan, all_clauses()[check.clause].operations
    supported = dict(ChainMap(*(dict(adapter.supports.get(name, {})) for name in operations)))
    run = _Search(adapter, check, shrink_seconds, dtype or plan.dtype)
    with precision.declared(run.dtype), scope.within(profile=plan.profile, supported=supported):
        if plan.own:
            assert check.own is not None
            listed = list(enumerate(check.own(own_model.of(plan))))
        else:
            run.draw_until_enough()
            listed = list(enumerate(check.always()))
            if plan.profile == "quick" and listed:
                listed = listed[plan.seed % min(_QUICK_SHARE, len(listed)) :: _QUICK_SHARE]
        for index, cases in listed:
            if run.findings.failure is None:
                run.draw_one(cases, index)
    return run.findings


class _Search:
    def __init__(self, adapter: Adapter, check: Check, shrink_seconds: float, dtype: Dtype) -> None:
        self.adapter, self.check, self.dtype = adapter, check, dtype
        # The user's weights need not bring about the situations that ours are made for.
        needs = () if adapter.plan.own else check.needs
        self.findings = Findings(missing={*needs, SOMETHING_JUDGED})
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
            enough = findings.cases + len(findings.declines) >= wanted
            too_coarse = findings.missing == {SOMETHING_JUDGED} and findings.cases >= 3 * wanted
            hopeless = findings.declines or (too_coarse and self.dtype != "float32")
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
        if isinstance(outcome, Failure):
            # Shrinking stops by the clock, so it must never turn a fail into an error or back.
            if outcome.kind is (findings.failure or outcome).kind:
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


def explained_by_tf32(adapter: Adapter, check: Check, failure: Failure) -> bool:
    """Whether a float32 failure passes at TF32's precision, with its clause's drawn cases.

    The case alone would mislead: shrinking can make a real fault look as small as rounding.
    """
    at_full_precision = adapter.plan.dtype == "float32" and not check.float32_only
    if not (at_full_precision and isinstance(failure.cause, Inexact)):
        return False
    trial, outcome = run_case(adapter, check, failure.case, "tf32")
    if outcome or not trial.decisive:
        return False
    findings = search(adapter, replace(check, always=tuple), 0, "tf32")
    return findings.failure is None and not findings.missing
