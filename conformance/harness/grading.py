"""Turns what a search found into a clause's result."""

import time
from dataclasses import dataclass
from typing import Any

from conformance.harness import casefile
from conformance.harness.adapter import Adapter
from conformance.harness.check import Check, checks_of
from conformance.harness.outcomes import Violation
from conformance.harness.search import (
    SOMETHING_JUDGED,
    Failure,
    Findings,
    explained_by_tf32,
    search,
)
from conformance.report.model import Counterexample, Result, Status
from spec.architecture import all_clauses, all_operations
from spec.clause import Clause

_MESSAGE_CHARACTERS = 1_000
_OUTPUT_CHARACTERS = 12_000
_TF32_HINT = ". TF32 products would explain this: if the code means to use them, pass --dtype tf32"


@dataclass(frozen=True)
class Graded:
    result: Result
    saved_case: bytes = b""


def result_of(clause: Clause, status: Status, message: str = "", **details: Any) -> Result:
    if len(message) > _MESSAGE_CHARACTERS:
        message = f"{message[:_MESSAGE_CHARACTERS]}…"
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


def not_graded(adapter: Adapter, clause: Clause) -> Result | None:
    """The result of a clause that will not run, or None if it will."""
    plan, implementation = adapter.plan, adapter.implementation
    absent = [name for name in clause.operations if name not in implementation.operations]
    if not plan.selects(clause):
        return result_of(clause, "not_offered", "left out by this run's options", selected=False)
    if absent:
        return result_of(clause, "not_offered", f"the adapter has no {' or '.join(absent)}")
    builds_a_model = f"{clause.spec}.model" in clause.operations
    if builds_a_model and clause.needs_weights and not implementation.loads_weights:
        return result_of(clause, "not_offered", "the adapter does not load weights")
    if plan.own and not checks_of(clause.spec)[clause.id].own:
        return result_of(clause, "not_offered", "it needs weights of its own", selected=False)
    if plan.dtype != "float32" and checks_of(clause.spec)[clause.id].float32_only:
        return result_of(clause, "not_offered", "graded in float32 only", selected=False)
    return None


def failure_result(
    clause: Clause, failure: Failure, known: str = "", tf32: bool = False, **details: Any
) -> Result:
    """`known` is the reason given in the user's known failures, if they name the clause."""
    cause = failure.cause
    status: Status = "fail" if isinstance(cause, Violation) else "error"
    return result_of(
        clause,
        "known_failure" if known else status,
        f"{known} ({cause})" if known else f"{cause}{_TF32_HINT * tf32}",
        output=_encodable(failure.output[-_OUTPUT_CHARACTERS:]),
        counterexample=Counterexample(
            inputs=casefile.describe(failure.case), difference=getattr(cause, "difference", None)
        ),
        **details,
    )


def grade_check(adapter: Adapter, check: Check, shrink_seconds: float) -> Graded:
    plan, clause = adapter.plan, all_clauses()[check.clause]
    known = plan.known_reason(clause.id) or ""
    started = time.monotonic()
    findings = search(adapter, check, 0 if known else shrink_seconds)
    details: dict[str, Any] = {
        "cases": findings.cases,
        "declined": len(findings.declines),
        "margins": tuple(findings.margins.values()),
        "sizes": {name: sorted(sizes) for name, sizes in findings.sizes.items()},
        "seconds": round(time.monotonic() - started, 3),
    }
    if findings.failure is None:
        return Graded(result_of(clause, *_judge(findings, adapter, clause), **details))
    # A case on the user's own model would be a copy of their checkpoint.
    case = findings.failure.case
    saved_case = b"" if known or plan.own else casefile.encode(clause.id, plan.dtype, case)
    # A run with no time to shrink a failure has none to explain it.
    tf32 = shrink_seconds > 0 and not known and explained_by_tf32(adapter, check, findings.failure)
    return Graded(failure_result(clause, findings.failure, known, tf32, **details), saved_case)


def _judge(findings: Findings, adapter: Adapter, clause: Clause) -> tuple[Status, str]:
    """The status of a check that no case broke."""
    dtype = adapter.plan.dtype
    if declines := findings.declines:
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
