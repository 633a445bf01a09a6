"""Grades one clause. The command, its jobs and the user's pytest all come through here.

The rule: what an implementation does not do is declared before the run. Anything else that could
not be shown fails the run.
"""

import contextlib
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from hypothesis.configuration import set_hypothesis_home_dir
from threadpoolctl import threadpool_limits

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.readings import without_equations
from seqconform.conformance.checks.caller import Use
from seqconform.conformance.core.errors import Declined, Violation
from seqconform.conformance.core.plan import reason_in
from seqconform.conformance.core.results import Counterexample, Result, Status
from seqconform.conformance.search.case import Failure, judging
from seqconform.conformance.search.diagnosis import Diagnosis, diagnose, explained, rounding_only
from seqconform.conformance.search.search import SOMETHING_JUDGED, Expected, Findings, search
from seqconform.conformance.search.shapes import confined
from seqconform.conformance.suites.catalog import describe
from seqconform.conformance.suites.results import result_of, skipped, unsupported
from seqconform.conformance.suites.suite import Suite
from seqconform.conformance.vectors import casefile
from seqconform.conformance.vectors.example import most_telling, of_a_model
from seqconform.spec.clause import Clause

_TELLING_FAILURES = 4  # the first few counterexamples tell the story
_SHRINK_SECONDS, _LATER_SHRINK_SECONDS = 10.0, 1.5
_TF32_HINT = ". TF32 products would explain this: if the code means to use them, pass --dtype tf32"
_JOBS_HINT = "the adapter runs in several processes: if they share a file, pass --jobs 1"

Found: TypeAlias = Callable[[Status, str], None]
"""Hears the status and the message of a clause's first failing case, before that is shrunk."""


class Graded(NamedTuple):
    result: Result
    saved_case: bytes = b""
    uses: Collection[Use] = ()


def grade_clause(
    adapter: Adapter,
    suite: Suite,
    clause: Clause,
    failed: Mapping[str, Status] | None = None,
    explain: bool = True,
    shrink: bool = True,
    on_found: Found | None = None,
) -> Graded:
    """`failed` are the run's failures so far. With `explain`, a new one is shrunk and saved."""
    if result := skipped(adapter, suite, clause):
        return Graded(result)
    reason = reason_in(adapter.implementation.unsupported, clause.id)
    failed = failed or {}
    if reason and failed.keys() & clause.presumes:  # to try it would tell nothing
        return Graded(unsupported(suite.spec, clause, reason))
    try:
        with _undisturbed():
            graded = _grade(
                adapter, suite, clause, failed, explain, shrink, None if reason else on_found
            )
        if reason:
            return Graded(unsupported(suite.spec, clause, reason, graded.result), graded.saved_case)
        return graded
    except Exception as error:
        message = f"the check itself could not run: {describe(error)}"
        return Graded(result_of(suite.spec, clause, "error", message, traceback.format_exc()))


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    with (
        # The oracle's matrices are small, and idle BLAS threads would spin beside the worker.
        threadpool_limits(limits=1),
        warnings.catch_warnings(action="ignore"),  # the caller's filters may make them errors
        tempfile.TemporaryDirectory() as scratch,
    ):
        set_hypothesis_home_dir(scratch)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)


def _grade(
    adapter: Adapter,
    suite: Suite,
    clause: Clause,
    failed: Mapping[str, Status],
    explain: bool,
    shrink: bool,
    on_found: Found | None,
) -> Graded:
    plan, check = adapter.plan, confined(adapter, suite.checks[clause.id], suite.checks.values())
    wrong, unusable = (
        reason_in(each, clause.id) for each in (plan.known_failures, plan.known_errors)
    )
    unlisted = without_equations(adapter.implementation.readings, suite.spec, clause)
    follows = any(failed.get(each) == "fail" for each in clause.presumes)
    seconds = _SHRINK_SECONDS if len(failed) < _TELLING_FAILURES else _LATER_SHRINK_SECONDS

    started, expected = time.monotonic(), Expected(bool(wrong or unlisted), bool(unusable))
    seconds = seconds if explain and shrink and not follows else 0

    def on_failure(failure: Failure) -> None:
        if on_found and not failed.keys() & clause.presumes:  # or it may only follow from those
            told = result_of(suite.spec, clause, _status(failure), str(failure.cause))
            on_found(told.status, told.message)

    findings = search(adapter, check, seconds, expected=expected, on_failure=on_failure)
    details: dict[str, Any] = {
        "cases": findings.cases,
        "margins": tuple(findings.margins.values()),
        "sizes": {name: sorted(sizes) for name, sizes in findings.sizes.items()},
        "shapes": [dict(each) for each in sorted(findings.shapes, key=str) if each],
        "seconds": round(time.monotonic() - started, 3),
    }

    if failure := findings.failure:
        diagnosis, saved = Diagnosis(), b""
        if explain and check.explain:
            diagnosis = explained(adapter, check, failure)
        elif explain and follows:
            diagnosis = rounding_only(adapter, check, failure)
        elif explain:
            diagnosis = diagnose(adapter, check, failure, suite.ablations)
        if diagnosis.flaky and plan.jobs > 1 and not plan.jobs_chosen:
            diagnosis = replace(diagnosis, notes=(*diagnosis.notes, _JOBS_HINT))
        if explain and not plan.own:  # such a case would be a copy of the user's checkpoint
            saved = _saved(adapter, suite, clause, failure)
        if failure.margin:  # that of the case which the report shows
            details["margins"] = (failure.margin,)
        if plan.known_failures or plan.known_errors:
            table = "errors" if failure.unusable else "failures"
            details["declaration"] = f'"{clause.id}" = "REASON"  # under [{table}]'
        result = failure_result(suite, clause, failure, diagnosis, **details)
        return Graded(result, saved, findings.uses)

    known = findings.expected_failure
    if known is None or any(isinstance(each, Declined) for each in findings.declines):
        status, message, more = _without_a_failure(findings, adapter, clause)
        if status == "pass" and (unmet := set(check.hopes) - findings.seen):
            more["unseen"] = sorted(unmet)
        result = result_of(suite.spec, clause, status, message, **more, **details)
    elif reason := unusable if known.unusable else wrong:
        result = failure_result(suite, clause, known, Diagnosis(), **details)
        update = {"status": "known_failure", "message": f"{reason} ({result.message})"}
        result = result.model_copy(update=update)
    else:
        message = f"there are no equations for its choice on {', '.join(unlisted)}: {known.cause}"
        result = result_of(suite.spec, clause, "not_offered", message, doubt="not shown", **details)
    return Graded(result, uses=findings.uses)


def _status(failure: Failure) -> Status:
    return "fail" if isinstance(failure.cause, Violation) else "error"


def failure_result(
    suite: Suite, clause: Clause, failure: Failure, diagnosis: Diagnosis, **details: Any
) -> Result:
    cause = failure.cause
    return result_of(
        suite.spec,
        clause,
        _status(failure),
        f"{cause}{_TF32_HINT if diagnosis.tf32 else ''}",
        failure.output,
        unusable=failure.unusable,
        counterexample=Counterexample(
            inputs=dict(diagnosis.inputs or casefile.describe(failure.case, diagnosis.fields)),
            script=diagnosis.script,
            difference=getattr(cause, "difference", None),
            flaky=diagnosis.flaky,
            diagnosis=diagnosis.notes,
        ),
        **details,
    )


def _without_a_failure(
    findings: Findings, adapter: Adapter, clause: Clause
) -> tuple[Status, str, dict[str, Any]]:
    """The status, message and further fields of a clause that no case broke."""
    dtype, inconclusive = adapter.plan.dtype, {"doubt": "inconclusive"}
    if declines := findings.declines:
        refused = [each for each in declines if isinstance(each, Declined)]
        if not refused and not findings.cases:  # a method or a feature that it does not have
            return "not_offered", str(declines[0]), {}
        # The declined cases may be just those that it would get wrong.
        drawn = findings.cases + len(declines)
        message = f"declined {len(declines)} of {drawn} cases: {(refused or declines)[0]}"
        return "not_offered", message, {**inconclusive, "declined": len(declines)}
    if findings.unsupported and not findings.cases:
        return "not_offered", f"it needs {findings.unsupported}, which SUPPORTS leaves out", {}
    if adapter.user_model:  # its weights need not bring about what ours are drawn for
        if SOMETHING_JUDGED in findings.missing:
            message = f"with these weights, {dtype} rounding would hide a wrong result"
            return "not_offered", message, inconclusive
        return "pass", "", {"unseen": sorted(findings.missing)}
    if not findings.missing:
        return "pass", "", {}
    missing = "; ".join(sorted(findings.missing))
    # What the declared precision or sizes rule out is declared with them. Its results are not.
    if SOMETHING_JUDGED in findings.missing:
        if findings.gave_nothing:
            return (
                "not_offered",
                "its results were all zero or NaN, which shows nothing",
                inconclusive,
            )
        if findings.swamped and dtype == "float32":
            return "not_offered", "rounding or ties would have hidden a wrong result", inconclusive
    if findings.missing == {SOMETHING_JUDGED} and dtype != "float32":
        return "not_offered", f"{dtype} is too coarse to tell right from wrong here", {}
    if any(map(adapter.implementation.supports.get, clause.operations)):
        return "not_offered", f"at the supported sizes this never came up: {missing}", {}
    if dtype == "float16":
        return "not_offered", f"within float16's range this never came up: {missing}", {}
    return "not_offered", f"in {findings.cases} cases this never came up: {missing}", inconclusive


def _saved(adapter: Adapter, suite: Suite, clause: Clause, failure: Failure) -> bytes:
    """With one of its calls by name. A whole model's limits would take longer than its check."""
    call, tensors = None, {}
    # The equations take no bad input, such as a clause on refusals sends.
    with judging(adapter, clause.id), contextlib.suppress(Exception):
        scored = failure.scored
        example = of_a_model(suite, scored) if scored else most_telling(suite, failure.sent_calls)
        if example:
            limits = {} if scored else {name: example.limit(name) for name in example.expected}
            call, tensors = example.call(limits), example.tensors(example.expected)
    return casefile.encode(clause.id, adapter.plan.dtype, failure.case, call, tensors)
