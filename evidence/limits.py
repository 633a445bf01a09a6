"""How much room each limit has: above the honest errors, and below the faults."""

import contextlib
import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from conformance.harness.adapter import Adapter
from conformance.harness.check import Case, checks_of
from conformance.harness.in_process import InProcess
from conformance.harness.outcomes import Violation
from conformance.harness.plan import Plan
from conformance.harness.search import search
from conformance.harness.trial import Trial
from conformance.report.markdown import table
from conformance.report.model import Margin
from evidence.mutants import PACKAGE, fails
from evidence.records import Record

_HEADERS = ("Limit", "Allowed", "Largest honest error", "Room", "Smallest caught fault", "Room")


class _Fault(NamedTuple):
    size: float
    final: bool  # until then, `size` is only that of the first failing case
    place: int  # of its record


def _key(margin: Margin, record: Record) -> str:
    return margin.limit if record.dtype == "float32" else f"{margin.limit}, {record.dtype}"


def _honest(records: Sequence[Record]) -> dict[str, Margin]:
    worst: dict[str, Margin] = {}
    for record in records:
        for margin in (margin for result in record.results for margin in result.margins):
            if margin.error >= worst.get(_key(margin, record), margin).error:
                worst[_key(margin, record)] = margin
    return worst


def _worst_error(record: Record, clause: str, limit: str) -> float:
    """Run all of a clause's cases on a mutant, going on past its failures."""
    check = checks_of(clause.partition(".")[0])[clause]

    def regardless(trial: Trial, case: Case) -> None:
        with contextlib.suppress(Violation):
            check.run(trial, case)

    # Wrapping each case under one name changes no draw.
    cases = check.cases.map(lambda case: {"case": case})
    lenient = dataclasses.replace(check, cases=cases, holds=regardless, needs=frozenset())
    plan = Plan(target=f"{PACKAGE}:{record.name}", seed=record.seed, dtype=record.dtype)
    with contextlib.closing(Adapter(plan, InProcess)) as adapter:
        margins = search(adapter, lenient, shrink_seconds=0).margins
    return margins[limit].error if limit in margins else 0.0


def _smallest_fault(records: Sequence[Record], limit: Margin, key: str) -> tuple[float, str] | None:
    """A fault's size is its largest error in the clauses that caught it, on one seed."""
    caught: dict[int, dict[str, float]] = defaultdict(dict)
    for place, record in enumerate(records):
        for result in filter(fails, record.results):
            for margin in result.margins:
                if _key(margin, record) == key and margin.used > 1:
                    caught[place][result.clause] = margin.error
    faults = sorted(_Fault(max(errors.values()), False, place) for place, errors in caught.items())
    while faults and not faults[0].final:
        size, _, place = faults[0]
        errors = [_worst_error(records[place], clause, limit.limit) for clause in caught[place]]
        heapq.heapreplace(faults, _Fault(max(size, *errors), True, place))
    return (faults[0].size, records[faults[0].place].name) if faults else None


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.2g}"


def rooms(right: Sequence[Record], wrong: Sequence[Record]) -> str:
    rows = []
    for key, margin in sorted(_honest(right).items()):
        unit = " eps" if margin.unit == "eps" else ""
        above = f"{_figure(1 / margin.used)}×" if margin.error else "exact"
        row = [key, f"{margin.allowed:,g}{unit}", _figure(margin.error), above, "none", ""]
        if fault := _smallest_fault(wrong, margin, key):
            size, name = fault
            row[4:] = [f"{_figure(size)} (`{name}`)", f"{_figure(size / margin.allowed)}×"]
        rows.append(row)
    return table(_HEADERS, rows)
