"""Looks for a case that breaks one check, and has hypothesis shrink it."""

import contextlib
import math
import time
import traceback
from dataclasses import dataclass, field

import hypothesis
import numpy as np
from hypothesis.errors import Flaky

from conformance.harness import precision, sampler
from conformance.harness.adapter import Adapter
from conformance.harness.check import Case, Check
from conformance.harness.outcomes import Broke, Declined, Inexact, OutOfRange, Overran, Violation
from conformance.harness.trial import Trial
from conformance.report.model import Dtype, Margin
from spec.architecture import all_clauses

_EFFORT = {"quick": 0.25, "standard": 1, "deep": 10}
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
    failure: Failure | None = None

    def keep_margins(self, trial: Trial) -> None:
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
    plan = adapter.plan
    wanted = check.simplest + math.ceil(check.examples * _EFFORT[plan.profile])
    findings = Findings(missing={*check.needs, SOMETHING_JUDGED})
    shrink_until, coarse = math.inf, (dtype or plan.dtype) != "float32"
    skip = not check.simplest  # hypothesis always begins with the simplest case

    def examine(drawn: _Drawn) -> None:
        nonlocal shrink_until, skip
        if skip:
            skip = False
            return
        trial, outcome = run_case(adapter, check, drawn.case, dtype)
        if findings.failure is None:
            findings.keep_margins(trial)
        if isinstance(outcome, Failure):
            # Shrinking stops by the clock, so it must never turn a fail into an error or back.
            if outcome.kind is (findings.failure or outcome).kind:
                findings.failure = outcome
            crashing = not adapter.alive and adapter.restarts >= _RESTARTS_TO_SHRINK
            seconds = 0 if crashing or isinstance(outcome.cause, Overran) else shrink_seconds
            shrink_until = min(shrink_until, time.monotonic() + seconds)
        if time.monotonic() >= shrink_until:
            raise _Finished
        if outcome is not None and outcome is findings.failure:
            raise _Failed
        if findings.failure is not None:
            return
        if outcome is None:
            findings.cases += 1
            findings.missing -= trial.situations | ({SOMETHING_JUDGED} if trial.decisive else set())
        elif isinstance(outcome, Declined):
            findings.declines.append(str(outcome))
        enough = findings.cases + len(findings.declines) >= wanted
        too_coarse = findings.missing == {SOMETHING_JUDGED} and findings.cases >= 3 * wanted
        if enough and (findings.declines or not findings.missing or (too_coarse and coarse)):
            raise _Finished

    # Every setting is given, so that neither a profile nor a CI variable can change a verdict.
    settings = hypothesis.settings(
        backend=sampler.BACKEND,
        max_examples=wanted + _EXTRA_CASES,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        database=None,
        deadline=None,
        derandomize=True,
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    sampler.SEED.set(f"{plan.seed} {check.clause}")
    # A failure that does not repeat (Flaky) is a failure all the same, and is already recorded.
    with precision.declared(dtype or plan.dtype), contextlib.suppress(_Finished, _Failed, Flaky):
        settings(hypothesis.given(check.cases.map(_Drawn))(examine))()
    return findings


def explained_by_tf32(adapter: Adapter, check: Check, failure: Failure) -> bool:
    """Whether a float32 failure passes at TF32's precision, with the rest of its clause.

    The case alone would mislead: shrinking can make a real fault look as small as rounding.
    """
    at_full_precision = adapter.plan.dtype == "float32" and not check.float32_only
    if not (at_full_precision and isinstance(failure.cause, Inexact)):
        return False
    trial, outcome = run_case(adapter, check, failure.case, "tf32")
    if outcome or not trial.decisive:
        return False
    findings = search(adapter, check, 0, "tf32")
    return findings.failure is None and not findings.missing
