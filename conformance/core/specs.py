"""The specs that a run knows, with their clauses, operations and readings by name."""

import re
from collections.abc import Collection

from seqconform.conformance.core.errors import CannotGrade, suggestion
from seqconform.spec.architecture import Spec, architectures
from seqconform.spec.clause import Clause, Reading
from seqconform.spec.operation import Operation


class Specs:
    """It starts with the built-in ones."""

    def __init__(self) -> None:
        self.by_name: dict[str, Spec] = {}
        self.broken: dict[str, str] = {}  # by its name, why an installed plug-in did not load
        self.add(*architectures().values())

    def add(self, *specs: Spec) -> None:
        self.by_name |= {spec.name: spec for spec in specs}
        every = self.by_name.values()
        self.clauses: dict[str, Clause] = {x.id: x for spec in every for x in spec.clauses}
        self.readings: dict[str, Reading] = {x.id: x for spec in every for x in spec.readings}
        self.operations: dict[str, Operation] = {
            x.name: x for spec in every for x in spec.operations
        }

    def called(self, spec: str) -> Spec:
        if spec not in self.by_name:
            raise CannotGrade(self._why_absent(spec))
        return self.by_name[spec]

    def of(self, name: str) -> Spec:
        """The spec that has this clause, operation or reading."""
        return self.called(name.partition(".")[0])

    def hint(self, name: str) -> str:
        """A line to add about an unknown operation or clause, if its whole spec is missing."""
        spec, dot, _ = name.partition(".")
        return f"\n{self._why_absent(spec)}" if dot and spec not in self.by_name else ""

    def is_of_another_spec(self, operation: str, offered: Collection[str]) -> bool:
        """Whether it is of a spec that is not loaded, and cannot be one of ours misspelt.

        It might be, if it is like a loaded spec's name, or like a missing operation of an `offered`
        spec.
        """
        spec, _, name = operation.partition(".")
        if spec in self.broken:
            return True
        siblings = {f"{each.partition('.')[0]}.{name}" for each in offered}
        like_ours = suggestion(spec, self.by_name) or siblings & self.operations.keys() - {*offered}
        return bool(re.fullmatch(r"[a-z0-9]+\.\w+", operation)) and not like_ours

    def _why_absent(self, spec: str) -> str:
        return self.broken.get(spec) or (
            f"there is no spec {spec!r}{suggestion(spec, self.by_name)}: try "
            f"{', '.join(self.by_name)}, or give a spec's folder as --spec"
        )
