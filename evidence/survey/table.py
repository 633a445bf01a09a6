"""The model-by-property table of one library, with each red cell given to its cause."""

import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

from evidence.survey.records import Confirmation, Surveyed
from seqconform.conformance.core.plan import matches
from seqconform.conformance.core.results import Result
from seqconform.spec.clause import Frozen

Kind = Literal[
    "pass", "wrong", "crash", "follows", "unconfirmed", "undecided", "silent", "refused", "absent"
]


class Legend(NamedTuple):
    sign: str
    meaning: str


KINDS: dict[Kind, Legend] = {
    "pass": Legend("·", "right"),
    "wrong": Legend("W", "wrong numbers on a path that the library promises"),
    "crash": Legend("C", "a crash on such a path"),
    "follows": Legend("f", "fails with a plainer property that it builds on"),
    "unconfirmed": Legend("?", "red in the run, but no standalone script has shown it"),
    "undecided": Legend("u", "could not be shown either way"),
    "silent": Legend("s", "not promised, and taken in silence with wrong numbers"),
    "refused": Legend("r", "not promised, and clearly refused"),
    "absent": Legend("–", "not offered, or not promised and ends in some other exception"),
}
BUGS: tuple[Kind, ...] = ("wrong", "crash")


class Cause(Frozen):
    title: str
    source: str
    explanation: str
    models: tuple[str, ...]
    clauses: tuple[str, ...]
    upstream: str = ""

    def covers(self, model: str, clause: str) -> bool:
        named = any(fnmatchcase(model, each) for each in self.models)
        return named and any(matches(clause, each) for each in self.clauses)


def causes_of(library: str) -> list[Cause]:
    text = (Path(__file__).parent / "causes" / f"{library}.toml").read_text("utf-8")
    return [Cause.model_validate(each) for each in tomllib.loads(text).get("cause", [])]


@dataclass(frozen=True)
class Cell:
    model: str
    result: Result
    kind: Kind
    cause: Cause | None
    confirmation: Confirmation | None


def _kind(result: Result, confirmation: Confirmation | None) -> Kind:
    if result.broke:
        # No script repeats a call on another thread, say. The plainer failure has one of its own.
        if result.echo_of and result.counterexample and not result.counterexample.script:
            return "follows"
        if not (confirmation and confirmation.shown):
            return "unconfirmed"
        return "follows" if result.echo_of else "wrong" if result.status == "fail" else "crash"
    if result.observed == "silently wrong":
        return "absent" if confirmation and not confirmation.shown else "silent"
    if result.status == "pass" or result.observed == "right":
        return "pass"
    return "undecided" if result.red else "refused" if result.observed == "refused" else "absent"


class Table:
    def __init__(
        self, library: str, records: Iterable[Surveyed], causes: list[Cause], types: Iterable[str]
    ) -> None:
        self.library, self.records = library, list(records)
        self.ungraded = {each.model: each.ungraded for each in self.records if each.ungraded}
        self.not_run = sorted(set(types) - {each.model for each in self.records})
        self.ungraded |= dict.fromkeys(self.not_run, "the survey has not reached it")
        rows = {
            record.model: [_cell(record, result, causes) for result in record.results]
            for record in self.records
            if not record.ungraded
        }

        def faults_first(model: str) -> tuple[bool, bool, str]:
            kinds = {cell.kind for cell in rows[model]}
            return "wrong" not in kinds, "crash" not in kinds, model

        self.rows = {model: rows[model] for model in sorted(rows, key=faults_first)}
        self.cells = [cell for row in self.rows.values() for cell in row]
        self.counts = Counter(cell.kind for cell in self.cells)
        grouped = [(each, [x for x in self.cells if x.cause is each]) for each in causes]
        self.unused_causes = [cause for cause, cells in grouped if not cells]
        # Wrong numbers come first, then crashes, then what was never promised.
        self.by_cause = sorted(
            ((cause, sorted(cells, key=_gravity)) for cause, cells in grouped if cells),
            key=lambda group: _gravity(group[1][0]),
        )

    @property
    def settings(self) -> str:
        found = {f"{x.library} {x.version}, {x.dtype}, seed {x.seed}" for x in self.records}
        return "; ".join(sorted(found))

    @property
    def unexplained(self) -> list[Cell]:
        """These must be settled before the table is published."""
        return [
            cell
            for cell in self.cells
            if cell.kind in ("unconfirmed", "undecided") or (cell.kind in BUGS and not cell.cause)
        ]

    def models_with(self, *kinds: Kind) -> list[str]:
        return list(dict.fromkeys(cell.model for cell in self.cells if cell.kind in kinds))

    def number_of(self, cause: Cause) -> int:
        return 1 + [each for each, _ in self.by_cause].index(cause)

    def causes_of(self, kind: Kind) -> int:
        return sum(cells[0].kind == kind for _, cells in self.by_cause)


def _cell(record: Surveyed, result: Result, causes: list[Cause]) -> Cell:
    confirmation = record.confirmations.get(result.clause)
    kind = _kind(result, confirmation)
    clauses = [result.clause, *([result.echo_of] if result.echo_of else [])]
    covering = (each for name in clauses for each in causes if each.covers(record.model, name))
    cause = next(covering, None) if kind in (*BUGS, "follows", "silent") else None
    return Cell(record.model, result, kind, cause, confirmation)


def _gravity(cell: Cell) -> int:
    return list(KINDS).index(cell.kind)
