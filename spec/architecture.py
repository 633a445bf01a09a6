"""A spec's whole contract, and the list of the built-in ones."""

import functools
import graphlib
import importlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from seqconform.spec.clause import Clause, Erratum, Reading
from seqconform.spec.departure import Departure
from seqconform.spec.operation import Operation
from seqconform.spec.statement import Statement
from seqconform.spec.tensor import Array, TensorSpec
from seqconform.spec.ways_of_use import SECTION, GenericClause, generic_clauses

BUILT_IN_SPECS = sorted(path.parent.name for path in Path(__file__).parent.glob("*/contract.py"))


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What an implementation must be. Each id in it starts with `name` and a dot.

    The clauses on ways of use are added to those that it is given.
    """

    name: str
    title: str
    operations: Sequence[Operation]
    clauses: Sequence[Clause]
    readings: Sequence[Reading] = ()
    errata: Sequence[Erratum] = ()
    statements: Sequence[Statement] = ()
    departures: Sequence[Departure] = ()
    config: type[BaseModel] | None = None
    weight_layout: Callable[[Any], dict[str, TensorSpec]] = lambda config: {}
    # Why the equations give no logits for a config and a row of valid ids, or "" if they do.
    scoring_problem: Callable[[Any, Array], str] = lambda config, row: ""
    generic: dict[str, GenericClause] = field(init=False, default_factory=dict)  # by id

    def operation(self, name: str) -> Operation:
        return next(each for each in self.operations if each.name == name)

    def changed_by(self, reading: Reading) -> set[str]:
        """The operations whose results the choice can change: its own, and all that hold those."""

        def with_larger(name: str) -> set[str]:
            return {name}.union(*map(with_larger, self.operation(name).part_of))

        smallest = reading.operations or [each.name for each in self.operations]
        return set().union(*map(with_larger, smallest))

    def __post_init__(self) -> None:
        if problems := list(self._problems()):
            raise ValueError("; ".join(problems))
        object.__setattr__(self, "clauses", self._with_generic_clauses())

    def _with_generic_clauses(self) -> tuple[Clause, ...]:
        """Each comes after the last clause of its operation. A copy of a spec has some already."""
        written = [x for x in self.clauses if (x.section, x.basis) != (SECTION, "protocol")]
        clauses = list(written)
        for operation in self.operations:
            for each in generic_clauses(operation, written):
                alike = (n for n, x in enumerate(clauses) if x.operations == (operation.name,))
                clauses.insert(max(alike) + 1, each.clause)
                self.generic[each.clause.id] = each
        return tuple(clauses)

    def _problems(self) -> Iterator[str]:
        if not self.clauses:
            yield "it has no clause"
        known = {
            "operation": Counter(each.name for each in self.operations),
            "clause": Counter(each.id for each in self.clauses),
            "reading": Counter(each.id for each in self.readings),
        }
        named = {
            "operation": [
                *(name for each in self.clauses for name in each.operations),
                *(name for each in self.readings for name in each.operations),
                *(name for each in self.operations for name in each.part_of),
            ],
            "clause": [name for each in self.clauses for name in each.presumes],
            "reading": [each.reading for each in self.clauses if each.reading],
        }
        for kind, counts in known.items():
            for name, count in counts.items():
                if name.partition(".")[0] != self.name:
                    yield f"the {kind} {name} does not start with {self.name + '.'!r}"
                if count > 1:
                    yield f"the {kind} {name} is listed {count} times"
            for name in sorted(set(named[kind]) - counts.keys()):
                yield f"the {kind} {name} is used, but is not among its {kind}s"
        for graph in (
            {each.id: each.presumes for each in self.clauses},
            {each.name: each.part_of for each in self.operations},
        ):
            try:
                graphlib.TopologicalSorter(graph).prepare()
            except graphlib.CycleError as cycle:
                yield f"these build on one another in a circle: {', '.join(cycle.args[1])}"


@functools.cache
def architectures() -> dict[str, Spec]:
    """By name: each folder of `spec` that has a `contract`."""
    modules = (
        importlib.import_module(f"seqconform.spec.{name}.contract") for name in BUILT_IN_SPECS
    )
    return {module.ARCHITECTURE.name: module.ARCHITECTURE for module in modules}
