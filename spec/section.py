"""A section of a document, which writes the clauses that come from it."""

from dataclasses import dataclass
from typing import Any

from spec.clause import Basis, Clause, Reading
from spec.operation import Operation

_COMPOSED = (
    "The document does not fix every equation; this is its text with all the recorded readings."
)


@dataclass(frozen=True)
class Section:
    spec: str
    title: str

    def stated(self, name: str, text: str, *operations: Operation, **fields: Any) -> Clause:
        return self._clause("stated", name, text, operations, fields)

    def derived(self, name: str, text: str, *operations: Operation, **fields: Any) -> Clause:
        return self._clause("derived", name, text, operations, fields)

    def reading(
        self, name: str, text: str, *operations: Operation, of: Reading | str | None, **fields: Any
    ) -> Clause:
        """`of` is the reading that the clause tests, its reason, or None if it rests on several."""
        reason = of.reason if isinstance(of, Reading) else of or _COMPOSED
        return self._clause("reading", name, text, operations, {"reason": reason, **fields})

    def purity(self, part: str, operation: Operation) -> tuple[Clause, Clause]:
        """That `operation` is a function of its arguments alone, and has no other effect."""
        return (
            self.derived(
                f"{part}.inputs-unchanged", "A call leaves its inputs as they were.", operation
            ),
            self.derived(
                f"{part}.independent-calls",
                "A result follows from its own call's inputs, and later calls do not alter it.",
                operation,
            ),
        )

    def updates(self, model: Operation) -> Clause:
        return self.reading(
            "model.updates",
            "`forward` and `step` follow changes made in place to the tensors of `trainable()`.",
            model,
            of="An optimiser updates them so, and weights packed for speed must not go stale.",
        )

    def _clause(
        self,
        basis: Basis,
        name: str,
        text: str,
        operations: tuple[Operation, ...],
        fields: dict[str, Any],
    ) -> Clause:
        return Clause(
            id=f"{self.spec}.{name}",
            text=text,
            section=self.title,
            basis=basis,
            operations=tuple(operation.name for operation in operations),
            **fields,
        )
