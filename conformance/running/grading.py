"""Turns what a search found into a clause's result."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.readings import without_equations
from seqconform.conformance.checks.check import Check, checks_of
from seqconform.conformance.core.errors import Declined, Excused, Violation
from seqconform.conformance.core.results import Counterexample, Result, Status
from seqconform.conformance.search.diagnosis import Diagnosis, diagnose, rounding_only
from seqconform.conformance.search.search import (
    SOMETHING_JUDGED,
    Failure,
    Findings,
    judging,
    search,
)
from seqconform.conformance.vectors import casefile
from seqconform.conformance.vectors.example import most_telling, of_a_model
from seqconform.spec.architecture import all_clauses, all_operations
from seqconform.spec.clause import ABOUT_THE_DOCUMENT, DOCUMENTS_OWN, Clause

_MESSAGE_CHARACTERS = 1_000
_HINT_CHARACTERS = 200  # our advice follows a library's words
_OUTPUT_CHARACTERS = 12_000
_TF32_HINT = ". TF32 products would explain this: if the code means to use them, pass --dtype tf32"
_NOT_FOR_ERRORS = ". Its known failure is for wrong results; under --strict, list it in [errors]"


@dataclass(frozen=True)
class Graded:
    result: Result
    saved_case: bytes = b""


def result_of(clause: Clause, status: Status, message: str = "", **details: Any) -> Result:
    if len(message) > _MESSAGE_CHARACTERS:
        message = (
            f"{message[: _MESSAGE_CHARACTERS - _HINT_CHARACTERS]}…{message[-_HINT_CHARACTERS:]}"
        )
    return Result(
        clause=clause.id,
        spec=clause.spec,
        status=status,
        text=clause.text,
        section=clause.section,
        basis=clause.basis,
        operations=clause.operations,
        depth=min(map(_depth, clause.operations)),
        scored=clause.subject == "implementation",
        message=_encodable(message),
        **details,
    )


def _depth(operation: str) -> int:
    return max((1 + _depth(whole) for whole in all_operations()[operation].part_of), default=0)


def left_out(clause: Clause) -> Result:
    return result_of(clause, "not_offered", "left out by this run's options", selected=False)


def not_graded(adapter: Adapter, clause: Clause) -> Result | None:
    """The result of a clause that will not run, or None if it will."""
    plan, implementation = adapter.plan, adapter.implementation
    absent = [name for name in clause.operations if name not in implementation.operations]
    if not plan.selects(clause):
        return left_out(clause)
    if absent:
        return result_of(clause, "not_offered", f"the adapter has no {' or '.join(absent)}")
    builds_a_model = f"{clause.spec}.model" in clause.operations
    if builds_a_model and clause.needs_weights and not implementation.loads_weights:
        doubt = "not shown" if clause.basis in ABOUT_THE_DOCUMENT else None
        return result_of(clause, "not_offered", "the adapter does not load weights", doubt=doubt)
    if clause.basis == "reading" and clause.reading in implementation.readings:
        choice = implementation.readings[clause.reading or ""]
        return result_of(clause, "not_offered", f"it declares {clause.reading} as {choice!r}")
    if plan.own and not checks_of(clause.spec)[clause.id].user_cases:
        return result_of(clause, "not_offered", "it needs weights of its own", selected=False)
    if plan.dtype != "float32" and checks_of(clause.spec)[clause.id].float32_only:
        return result_of(clause, "not_offered", "graded in float32 only", selected=False)
    return None


def failure_result(
    clause: Clause, failure: Failure, diagnosis: Diagnosis, **details: Any
) -> Result:
    cause = failure.cause
    return result_of(
        clause,
        "fail" if isinstance(cause, Violation) else "error",
        f"{cause}{_TF32_HINT * diagnosis.tf32}",
        output=_encodable(failure.output[-_OUTPUT_CHARACTERS:]),
        counterexample=Counterexample(
            inputs=casefile.describe(failure.case, diagnosis.fields),
            difference=getattr(cause, "difference", None),
            flaky=diagnosis.flaky,
            diagnosis=diagnosis.notes,
        ),
        **details,
    )


def grade_check(
    adapter: Adapter, check: Check, shrink_seconds: float, echo: bool = False
) -> Graded:
    """With no time to shrink a failure, it is not explained or saved. An `echo` is only saved."""
    plan, clause = adapter.plan, all_clauses()[check.clause]
    known = plan.known_reason(clause.id)
    for_errors = bool(known) and not plan.excuses_an_error(clause.id)
    started = time.monotonic()
    findings = search(adapter, check, 0 if known or echo else shrink_seconds, for_errors=for_errors)
    declined = [each for each in findings.declines if isinstance(each, Declined) or findings.cases]
    details: dict[str, Any] = {
        "cases": findings.cases,
        "declined": len(declined),
        "margins": tuple(findings.margins.values()),
        "sizes": {name: sorted(sizes) for name, sizes in findings.sizes.items()},
        "seconds": round(time.monotonic() - started, 3),
    }
    if (failure := findings.failure) is None:
        optional = not findings.cases and all(isinstance(each, Excused) for each in declined)
        doubt = "inconclusive" if len(declined) > findings.cases and not optional else None
        return Graded(result_of(clause, *_judge(findings, adapter, clause), doubt=doubt, **details))

    diagnosis = Diagnosis()
    if shrink_seconds > 0 and not known:
        diagnosis = (rounding_only if echo else diagnose)(adapter, check, failure)
    result = failure_result(clause, failure, diagnosis, **details)
    if known and not (for_errors and result.status == "error"):
        update = {"status": "known_failure", "message": f"{known} ({result.message})"}
        return Graded(result.model_copy(update=update))
    if known:
        result = result.model_copy(update={"message": result.message + _NOT_FOR_ERRORS})
    elif why := _why_undecided(adapter, clause, result):
        message = "; ".join([f"{why}: {result.message}", *diagnosis.notes])
        return Graded(result_of(clause, "not_offered", message, doubt="not shown", **details))
    # A case on the user's own model would be a copy of their checkpoint.
    unsaved = plan.own or not shrink_seconds
    return Graded(result, b"" if unsaved else _saved(adapter, clause, failure))


def _saved(adapter: Adapter, clause: Clause, failure: Failure) -> bytes:
    """With one of its calls by name. A whole model's limits would take longer than its check."""
    call, tensors = None, {}
    # The equations take no bad input, such as a clause on refusals sends.
    with judging(adapter, clause.id), contextlib.suppress(Exception):
        scored = failure.scored
        example = of_a_model(clause.spec, scored) if scored else most_telling(failure.sent_calls)
        if example:
            limits = {} if scored else {name: example.limit(name) for name in example.expected}
            call, tensors = example.call(limits), example.tensors(example.expected)
    return casefile.encode(clause.id, adapter.plan.dtype, failure.case, call, tensors)


def _why_undecided(adapter: Adapter, clause: Clause, result: Result) -> str:
    """Why a departure from the equations is not held against the implementation, if it is not."""
    if clause.basis in DOCUMENTS_OWN:
        return ""
    unknown = without_equations(adapter.implementation.readings, clause.spec)
    if clause.basis == "composed" and unknown and result.status == "fail":
        return f"there are no equations for its choice on {', '.join(unknown)}"
    return "it departs from our readings" if adapter.plan.level == "document" else ""


def with_its_cause(result: Result, results: Mapping[str, Result]) -> Result:
    """One fault, one red clause: a wrong result says nothing new if a plainer clause has failed."""

    def root_of(failed: Result) -> Result:
        plainer = (results[each] for each in all_clauses()[failed.clause].presumes)
        return next((root_of(each) for each in plainer if each.status == "fail"), failed)

    root = root_of(result) if result.status == "fail" else result
    return result if root is result else result.model_copy(update={"echo_of": root.clause})


def _judge(findings: Findings, adapter: Adapter, clause: Clause) -> tuple[Status, str]:
    """The status of a check that no case broke."""
    dtype = adapter.plan.dtype
    if declines := findings.declines:
        if not findings.cases and not any(isinstance(each, Declined) for each in declines):
            return "not_offered", str(declines[0])
        # The declined cases may be just those that it would get wrong.
        drawn = findings.cases + len(declines)
        return "not_offered", f"declined {len(declines)} of {drawn} cases: {declines[0]}"
    if findings.unsupported and not findings.cases:
        return "not_offered", f"it needs {findings.unsupported}, which SUPPORTS leaves out"
    if findings.missing and adapter.plan.own:
        return "not_offered", f"with these weights, {dtype} rounding would hide a wrong result"
    if findings.missing == {SOMETHING_JUDGED} and dtype != "float32":
        return "not_offered", f"{dtype} is too coarse to tell right from wrong here"
    if findings.missing:
        missing = "; ".join(sorted(findings.missing))
        if adapter.supports.keys() & set(clause.operations):
            return "not_offered", f"at the supported sizes this never came up: {missing}"
        if dtype == "float16":
            return "not_offered", f"within float16's range this never came up: {missing}"
        return "error", f"undecided: in {findings.cases} cases this never came up: {missing}"
    return "pass", ""


def _encodable(text: str) -> str:
    """An exception's text may hold lone surrogates, which no file can."""
    return text.encode(errors="replace").decode()
