"""The document's sections, each of which writes the clauses that come from it."""

from dataclasses import dataclass
from typing import Any

from spec.clause import Basis, Clause, Reading
from spec.operation import Operation

COMPOSED = (
    "The document does not fix every equation; this is its text with all the recorded readings."
)


@dataclass(frozen=True)
class Section:
    title: str

    def stated(self, name: str, text: str, *operations: Operation, **fields: Any) -> Clause:
        return self._clause("stated", name, text, operations, fields)

    def derived(self, name: str, text: str, *operations: Operation, **fields: Any) -> Clause:
        return self._clause("derived", name, text, operations, fields)

    def reading(
        self, name: str, text: str, *operations: Operation, of: Reading | None, **fields: Any
    ) -> Clause:
        """`of` is the reading that the clause tests, or None if it rests on several."""
        reason = of.reason if of else COMPOSED
        return self._clause("reading", name, text, operations, {"reason": reason, **fields})

    def _clause(
        self,
        basis: Basis,
        name: str,
        text: str,
        operations: tuple[Operation, ...],
        fields: dict[str, Any],
    ) -> Clause:
        return Clause(
            id=f"thretnet.{name}",
            text=text,
            section=self.title,
            basis=basis,
            operations=tuple(operation.name for operation in operations),
            **fields,
        )


GEOMETRY = Section("Fixed geometry")
REGIONS = Section("Regions and chronological cuts")
BANKS = Section("Memory banks")
HEADS = Section("Quantum read heads and memory writers")
RETENTION = Section("Retention")
CLASSES = Section("Class-phase attention and position")
LAYER = Section("Layer structure")
BUTTERFLIES = Section("Butterflies")
