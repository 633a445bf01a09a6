"""A section of a document, which writes the clauses that come from it."""

from dataclasses import dataclass
from typing import Any

from spec.clause import Basis, Clause, Reading
from spec.operation import Operation

_COMPOSED = (
    "The document does not fix every equation; this is its text with all the recorded readings."
)
MODEL_SIZES = (
    "`forward` and decoding give the equations' logits with each size as large as production makes "
    "it, and on every repeat of a large call."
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

    def sizes(self, part: str, operation: Operation, *, fixed: bool = True) -> Clause:
        """`fixed` says whether the document fixes the operation's equation."""
        text = (
            "The equation holds with each axis and config field as large as production makes it, "
            "and on every repeat of a large call."
        )
        return self._by_equations(f"{part}.sizes", text, operation, fixed)

    def views(self, part: str, operation: Operation) -> Clause:
        return self.reading(
            f"{part}.views",
            "Views that are not contiguous give the results of contiguous arrays.",
            operation,
            of="A model hands its parts transposed and sliced arrays. To refuse them is no fault.",
        )

    def serving(self, model: Operation, *, fixed: bool = False) -> tuple[Clause, ...]:
        """One model object in a server's hands. `fixed` is as for `sizes`."""
        plain = {
            "requests": "Each of many overlapping requests gets the equations' logits, whatever "
            "its prompt and its order of steps and pieces.",
            "long-decode": "A request still gets the equations' logits after hundreds of steps.",
        }
        ours = {
            "prefixes": "Requests that share a short or a long prefix, by its state or by its "
            "tokens, each get the equations' logits.",
            "select": "After `select`, each row continues the row that it was taken from.",
            "padded": "A row padded on either side gets the logits that it gets alone, then and "
            "later, whatever the pads hold.",
            "updates": "After some or all weights change in place, a prompt that was sent before "
            "gets the logits of the new weights.",
        }
        reason = "The document does not cover serving, and servers rely on this."
        return (
            *(self._by_equations(f"serving.{n}", text, model, fixed) for n, text in plain.items()),
            *(self.reading(f"serving.{n}", text, model, of=reason) for n, text in ours.items()),
        )

    def _by_equations(self, name: str, text: str, operation: Operation, fixed: bool) -> Clause:
        return (
            self.derived(name, text, operation)
            if fixed
            else self.reading(name, text, operation, of=None)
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
