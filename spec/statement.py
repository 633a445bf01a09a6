"""What a document says, and the clauses that hold an implementation to it.

A model drew up each architecture's list, sentence by sentence, so its totals are model-counted.
A fact that a document repeats is listed once. Motives, history and file names are left out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from seqconform.spec.clause import Frozen


class Statement(Frozen):
    """One checkable statement of a document, with its clauses or the reason that it has none."""

    where: str = Field(min_length=1, description="Its section, or its class or function.")
    says: str = Field(min_length=1, description="The statement, in our own words.")
    clauses: tuple[str, ...] = Field(default=(), description="The ids of the clauses that test it.")
    reason: str | None = Field(default=None, min_length=1, description="Why no clause does.")

    @model_validator(mode="after")
    def _has_clauses_or_a_reason(self) -> Self:
        if bool(self.clauses) == (self.reason is not None):
            raise ValueError(f"{self.says!r} needs either clauses or a reason, and not both")
        return self


@dataclass(frozen=True)
class NoClause:
    reason: str


A_DEFAULT = NoClause("An adapter is always given every field, so its defaults never show.")
OPAQUE_STATE = NoClause("A state is opaque to the suite, which sees only the logits that follow.")


def listed(spec: str, table: Mapping[str, Mapping[str, str | NoClause]]) -> tuple[Statement, ...]:
    """`table[where][says]` holds clause ids without the spec, set apart by spaces."""
    return tuple(
        Statement(where=where, says=says, reason=cover.reason)
        if isinstance(cover, NoClause)
        else Statement(where=where, says=says, clauses=tuple(f"{spec}.{n}" for n in cover.split()))
        for where, entries in table.items()
        for says, cover in entries.items()
    )
