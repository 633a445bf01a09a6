"""The file in which a project lists the clauses that it knows it fails."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, ValidationError, field_validator, model_validator

from seqconform.conformance.core.errors import CannotGrade, suggestion
from seqconform.conformance.core.files import explain, read_table
from seqconform.conformance.core.plan import Plan, matches
from seqconform.conformance.core.results import Result
from seqconform.conformance.core.specs import Specs
from seqconform.spec.clause import Frozen

Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class KnownFailures(Frozen):
    """The clauses that an implementation is expected to fail."""

    format_version: Literal[1, 2] = 2
    failures: dict[str, Reason] = Field(
        default={}, description="A clause id or pattern, and why its numbers are wrong."
    )
    errors: dict[str, Reason] = Field(
        default={},
        description="The same, for an exception, a crash, a hang, a NaN or a wrong shape.",
    )

    @field_validator("failures", "errors", mode="before")
    @classmethod
    def _join_dotted_keys(cls, table: Any) -> Any:
        """TOML reads an id without quotes as nested tables."""
        return dict(_flatten(table)) if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _has_a_table(self) -> Self:
        if not self.model_fields_set & {"failures", "errors"}:
            raise ValueError("it has no table of failures, and none of errors")
        return self


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def load(path: Path) -> KnownFailures:
    try:
        return KnownFailures.model_validate(read_table(path))
    except ValidationError as error:
        problems = "\n  ".join(explain(error, KnownFailures))
        raise CannotGrade(f"{path} is not a known-failures file:\n  {problems}") from None


def stale_entries(specs: Specs, plan: Plan, results: Collection[Result]) -> list[str]:
    """An entry is judged by the clauses that the run selected, if it names any of those."""
    problems = []
    for pattern in plan.known_failures | plan.known_errors:
        named = [each for each in results if each.selected and matches(each.clause, pattern)]
        passing = [each.clause for each in named if each.status == "pass"]
        if not any(matches(clause, pattern) for clause in specs.clauses):
            why = f"matches no clause{suggestion(pattern, specs.clauses)}"
        elif passing:
            why = f"names a clause that passes: {', '.join(passing)}"
        elif named and all(each.outcome == "not_offered" for each in named):
            why = "matches no clause that the adapter offers"
        else:
            continue
        problems.append(f"The known failure {pattern!r} {why}")
    return problems
