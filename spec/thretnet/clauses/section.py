"""The document's sections, each of which writes the clauses that come from it."""

from typing import Any

from seqconform.spec.clause import Clause
from seqconform.spec.operation import Operation
from seqconform.spec.section import Section

GEOMETRY = Section("thretnet", "Fixed geometry")
REGIONS = Section("thretnet", "Regions and chronological cuts")
BANKS = Section("thretnet", "Memory banks")
HEADS = Section("thretnet", "Quantum read heads and memory writers")
RETENTION = Section("thretnet", "Retention")
CLASSES = Section("thretnet", "Class-phase attention and position")
LAYER = Section("thretnet", "Layer structure")
BUTTERFLIES = Section("thretnet", "Butterflies")


def part_clauses(
    section: Section, part: str, operation: Operation, **of_sizes: Any
) -> tuple[Clause, ...]:
    return (
        section.views(part, operation),
        *section.purity(part, operation),
        section.sizes(part, operation, **of_sizes),
    )
