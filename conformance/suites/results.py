"""A clause's result, and the reasons for which a clause is not run at all."""

from collections.abc import Collection, Mapping
from typing import Any

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.errors import exception_in
from seqconform.conformance.core.plan import Plan, reason_in
from seqconform.conformance.core.results import Observed, Result, Status
from seqconform.conformance.suites.suite import Suite
from seqconform.spec.architecture import Spec
from seqconform.spec.clause import ABOUT_THE_DOCUMENT, Clause

_MESSAGE_CHARACTERS = 1_000
_HINT_CHARACTERS = 200  # our advice follows a library's words
_OUTPUT_CHARACTERS = 12_000
_OBSERVED: dict[str, Observed] = {
    "pass": "right",
    "fail": "silently wrong",
    "refused": "refused",
    "error": "crashed",
}


def result_of(
    spec: Spec, clause: Clause, status: Status, message: str = "", output: str = "", **details: Any
) -> Result:
    if len(message) > _MESSAGE_CHARACTERS:
        start = message[: _MESSAGE_CHARACTERS - _HINT_CHARACTERS]
        message = f"{start}…{message[-_HINT_CHARACTERS:]}"

    def depth(operation: str) -> int:
        return max((1 + depth(larger) for larger in spec.operation(operation).part_of), default=0)

    return Result(
        clause=clause.id,
        spec=clause.spec,
        status=status,
        text=clause.text,
        section=clause.section,
        basis=clause.basis,
        operations=clause.operations,
        depth=min(map(depth, clause.operations)),
        scored=clause.subject == "implementation",
        message=_encodable(message),
        output=_encodable(output[-_OUTPUT_CHARACTERS:]),
        **details,
    )


def left_out(spec: Spec, clause: Clause, why: str = "left out by this run's options") -> Result:
    return result_of(spec, clause, "not_offered", why, selected=False)


def not_offered(spec: Spec, clause: Clause, plan: Plan, offered: Collection[str]) -> Result | None:
    """The result of a clause that is not selected, or is about other operations."""
    if not plan.selects(clause):
        return left_out(spec, clause)
    if absent := [name for name in clause.operations if name not in offered]:
        return result_of(spec, clause, "not_offered", f"the adapter has no {' or '.join(absent)}")
    return None


def skipped(adapter: Adapter, suite: Suite, clause: Clause) -> Result | None:
    """The result of a clause that the options or a declaration rule out, if they do."""
    plan, offer, spec = adapter.plan, adapter.implementation, suite.spec
    if result := not_offered(spec, clause, plan, offer.operations):
        return result
    if plan.own and not suite.checks[clause.id].user_cases:
        return left_out(spec, clause, "it needs weights of its own")
    if plan.dtype != "float32" and suite.checks[clause.id].float32_only:
        return left_out(spec, clause, "graded in float32 only")
    if (
        f"{spec.name}.model" in clause.operations
        and clause.needs_weights
        and not offer.loads_weights
    ):
        doubt = "not shown" if clause.basis in ABOUT_THE_DOCUMENT else None
        return result_of(spec, clause, "not_offered", "it does not load weights", doubt=doubt)
    if clause.basis == "reading" and (choice := offer.readings.get(clause.reading or "")):
        return result_of(spec, clause, "not_offered", f"it declares {clause.reading} as {choice!r}")
    if clause.id in spec.generic:  # so what was declared before it was added still covers it
        declared = offer.unsupported | plan.known_errors | plan.known_failures
        for plainer in () if reason_in(declared, clause.id) else clause.presumes:
            if why := reason_in(declared, plainer):
                message = f"it builds on {plainer}, which is declared not to work: {why}"
                return result_of(spec, clause, "not_offered", message)
    reason = reason_in(offer.unsupported, clause.id)
    if reason and not suite.checks[clause.id].tried_if_unsupported:
        return unsupported(spec, clause, reason)
    return None


def unsupported(spec: Spec, clause: Clause, reason: str, tried: Result | None = None) -> Result:
    """`tried` is what the clause got all the same. It is recorded, and fails nothing."""
    message = f"declared unsupported: {reason}"
    observed = tried and _OBSERVED.get("refused" if tried.declined else tried.status)
    if not (tried and observed):
        return result_of(spec, clause, "not_offered", message)
    example = tried.counterexample if observed == "silently wrong" else None
    if example:
        example = example.model_copy(update={"diagnosis": (tried.message, *example.diagnosis)})
    output = tried.output if example else tried.message
    details = {"observed": observed, "counterexample": example, "seconds": tried.seconds}
    return result_of(spec, clause, "not_offered", message, output, **details)


def with_its_cause(spec: Spec, result: Result, results: Mapping[str, Result]) -> Result:
    """One fault, one red clause: a wrong result says nothing new if a plainer clause has failed."""

    def root_of(failed: Result) -> Result:
        presumed = next(each.presumes for each in spec.clauses if each.id == failed.clause)
        plainer = (results[each] for each in presumed)
        return next((root_of(each) for each in plainer if manner(each) == manner(failed)), failed)

    def manner(each: Result) -> tuple[Status, str]:
        return each.status, exception_in(each.message) if each.status == "error" else ""

    # Clauses that hold code to itself share most of their calls, and so the same exception too.
    shares_calls = result.basis == "consistency" or result.clause in spec.generic
    crashed = result.status == "error" and shares_calls and result.counterexample
    root = root_of(result) if result.status == "fail" or crashed else result
    return result if root is result else result.model_copy(update={"echo_of": root.clause})


def _encodable(text: str) -> str:
    """An exception's text may hold lone surrogates, which no file can."""
    return text.encode(errors="replace").decode()
