"""A section of a document, which writes the clauses that come from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from seqconform.spec.clause import DOCUMENTS_OWN, Basis, Clause, Reading
from seqconform.spec.operation import Operation

OWN_ARRAYS = "A caller goes on using what it passed in, and what it got back earlier."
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

    def composed(self, name: str, text: str, *operations: Operation, **fields: Any) -> Clause:
        """Its text gives our readings. Those that an adapter declares take their place."""
        return self._clause("composed", name, text, operations, fields)

    def reading(
        self, name: str, text: str, *operations: Operation, of: Reading, **fields: Any
    ) -> Clause:
        fields |= {"reading": of.id, "reason": of.reason}
        return self._clause("reading", name, text, operations, fields)

    def protocol(
        self, name: str, text: str, *operations: Operation, reason: str, **fields: Any
    ) -> Clause:
        fields = {"reason": reason, "section": "The adapter protocol", **fields}
        return self._clause("protocol", name, text, operations, fields)

    def purity(self, part: str, operation: Operation) -> tuple[Clause, Clause]:
        """That `operation` is a function of its arguments alone, and has no other effect."""
        texts = {
            "inputs-unchanged": "A call leaves its inputs as they were.",
            "independent-calls": "A result follows from its own call's inputs, and later calls do "
            "not alter it.",
        }
        first, second = (
            self.protocol(f"{part}.{name}", text, operation, reason=OWN_ARRAYS)
            for name, text in texts.items()
        )
        return first, second

    def model_purity(self, model: Operation) -> Clause:
        return self.protocol(
            "model.inputs-unchanged",
            "No call changes the tokens or the weights that it was given, or an earlier result.",
            model,
            reason=OWN_ARRAYS,
            needs_weights=False,
        )

    def state_reuse(self, name: str, model: Operation) -> Clause:
        return self.protocol(
            name,
            "A call that returns a new state leaves the old one fit to be continued another way.",
            model,
            reason="A saved prefix that changes unannounced corrupts every later use of it. To "
            "return the same object announces an update in place.",
            needs_weights=False,
        )

    def sizes(
        self, part: str, operation: Operation, *, fixed: bool = True, **fields: Any
    ) -> Clause:
        """`fixed` says whether the document fixes the operation's equation."""
        text = (
            "The equation holds with each axis and config field as large as production makes it, "
            "and on every repeat of a large call."
        )
        return (self.derived if fixed else self.composed)(
            f"{part}.sizes", text, operation, **fields
        )

    def views(self, part: str, operation: Operation) -> Clause:
        return self.protocol(
            f"{part}.views",
            "Views that are not contiguous give the results of contiguous arrays.",
            operation,
            reason="A model hands its parts transposed and sliced arrays. Code that takes only "
            "contiguous ones declares VIEWS = False.",
        )

    def serving(self, model: Operation, *, fixed: bool = False) -> tuple[Clause, ...]:
        """One model object in a server's hands. `fixed` is as for `sizes`."""
        plain = {
            "requests": "Each of many overlapping requests gets the equations' logits, whatever "
            "its prompt and its order of `step` and `extend` calls.",
            "long-decode": "A request still gets the equations' logits after hundreds of steps.",
        }
        ours = {
            "prefixes": "Requests that share a short or a long prefix, by its state or by its "
            "tokens, each get the equations' logits.",
            "select": "After `select`, each row continues the row that it was taken from.",
            "padded": "A row padded on either side gets the logits that it gets alone, then and "
            "later, whatever the pads hold.",
            "callers": "A request gets the equations' logits from refilled, overwritten or strided "
            "arrays, on any thread, in torch's modes, after failed calls, and beside other models.",
            "updates": "After some or all weights change in place, a prompt that was sent before "
            "gets the logits of the new weights.",
        }
        reason = "The document does not cover serving, and servers rely on this."
        by_equations = self.derived if fixed else self.composed
        return (
            *(by_equations(f"serving.{name}", text, model) for name, text in plain.items()),
            *(
                self.protocol(f"serving.{n}", text, model, reason=reason)
                for n, text in ours.items()
            ),
        )

    def updates(self, model: Operation) -> Clause:
        return self.protocol(
            "model.updates",
            "`forward` and `step` follow changes made in place to the tensors of `trainable()`.",
            model,
            reason="An optimiser updates them so, and weights packed for speed must not go stale.",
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
            basis=basis,
            operations=tuple(operation.name for operation in operations),
            **{"section": self.title, **fields},
        )


def presuming(clauses: Sequence[Clause], table: Mapping[str, str]) -> tuple[Clause, ...]:
    """Fill in `presumes`. The table leads from clauses to the plainer ones that they build on.

    Both are globs of ids without the spec, set apart by spaces. Only clauses of one operation pair.
    """

    def named(patterns: str, clause: Clause) -> bool:
        return any(fnmatchcase(clause.id, f"{clause.spec}.{each}") for each in patterns.split())

    def presumed(clause: Clause) -> tuple[str, ...]:
        plainer = " ".join(table[patterns] for patterns in table if named(patterns, clause))
        alike = [each for each in clauses if each.operations == clause.operations]
        if clause.basis in DOCUMENTS_OWN:  # no choice of ours can explain such a failure away
            alike = [each for each in alike if each.basis in DOCUMENTS_OWN]
        return tuple(each.id for each in alike if each is not clause and named(plainer, each))

    return tuple(clause.model_copy(update={"presumes": presumed(clause)}) for clause in clauses)
