"""Turns what a search found into a clause's result."""

import time
from dataclasses import dataclass
from typing import Any

from conformance.harness import casefile
from conformance.harness.adapter import Adapter
from conformance.harness.check import Check, checks_of
from conformance.harness.outcomes import Violation
from conformance.harness.search import Findings, search
from conformance.report.model import Counterexample, Result, Status
from spec.architecture import all_clauses
from spec.clause import Clause

_MESSAGE_CHARACTERS = 1_000
_OUTPUT_CHARACTERS = 12_000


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
        scored=clause.subject == "implementation",
        message=_encodable(message),
        **details,
    )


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
    if plan.dtype == "bfloat16" and not checks_of(clause.spec)[clause.id].bfloat16:
        return result_of(clause, "not_offered", "not graded in bfloat16", selected=False)
    return None


def grade_check(adapter: Adapter, check: Check) -> Graded:
    plan = adapter.plan
    known_reason = plan.known_reason(check.clause)
    started = time.monotonic()
    findings = search(adapter, check, 0 if known_reason else plan.shrink_seconds)
    status, message = _judge(findings)
    if known_reason and status in ("fail", "error"):
        status, message = "known_failure", f"{known_reason} ({message})"
    details: dict[str, Any] = {
        "cases": findings.cases,
        "declined": len(findings.declines),
        "margins": tuple(findings.margins.values()),
        "seconds": round(time.monotonic() - started, 3),
    }
    saved_case = b""
    if failure := findings.failure:
        details["output"] = _encodable(failure.output[-_OUTPUT_CHARACTERS:])
        details["counterexample"] = Counterexample(
            inputs=casefile.describe(failure.case),
            difference=getattr(failure.cause, "difference", None),
        )
        if not known_reason:
            saved_case = casefile.encode(check.clause, plan.dtype, failure.case)
    return Graded(result_of(all_clauses()[check.clause], status, message, **details), saved_case)


def _judge(findings: Findings) -> tuple[Status, str]:
    if failure := findings.failure:
        return "fail" if isinstance(failure.cause, Violation) else "error", str(failure.cause)
    if declines := findings.declines:
        # The declined cases may be just those that it would get wrong.
        drawn = findings.cases + len(declines)
        return "not_offered", f"declined {len(declines)} of {drawn} cases: {declines[0]}"
    if findings.missing:
        missing = "; ".join(sorted(findings.missing))
        return "error", f"undecided: in {findings.cases} cases this never came up: {missing}"
    return "pass", ""


def _encodable(text: str) -> str:
    """An exception's text may hold lone surrogates, which no file can."""
    return text.encode(errors="replace").decode()
