"""The document's sections, and the clauses that every part operation has."""

from seqconform.spec.clause import Clause
from seqconform.spec.operation import Operation
from seqconform.spec.prisme import readings
from seqconform.spec.section import Section

NOTATION = Section("prisme", "Notation")
DECODER = Section("prisme", "Backbone")
SOURCE_BANK = Section("prisme", "Source bank and workspace initialisation")
CATALOG = Section("prisme", "Action catalog")
EDITOR = Section("prisme", "Shared sparse editor")
VALUES = Section("prisme", "Value controller")
BYPASS = Section("prisme", "Differential readout and exact bypass")
CACHE = Section("prisme", "Causal / cache contract")
ACCOUNTING = Section("prisme", "Parameter accounting")


def large_scores(section: Section, operation: Operation, part: str) -> Clause:
    text = "Attention scores of about 100, whose exponentials overflow, give the right result."
    return section.derived(f"{part}.large-scores", text, operation)


def part_clauses(section: Section, operation: Operation, part: str) -> tuple[Clause, ...]:
    return (
        section.reading(
            f"{part}.gradient",
            f"The gradients of `{operation.name}` are those of its equations.",
            operation,
            of=readings.GRADIENTS,
        ),
        *([] if part == "backbone" else [section.views(part, operation)]),  # it takes only tokens
        *CACHE.purity(part, operation),
        section.sizes(part, operation, fixed=False),
    )
