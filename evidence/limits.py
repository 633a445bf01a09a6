"""Per precision: what is caught, what is wrongly failed, and the room on each side of the limit."""

import contextlib
import dataclasses
import functools
import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from unittest import mock

from evidence.catalog import entries
from evidence.catch_rate import PACKAGE, fails, is_caught, plan_of
from evidence.false_alarms import false_alarms
from evidence.records import Record
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.checks.check import Case, Property
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import Inexact, Violation
from seqconform.conformance.core.results import Result
from seqconform.conformance.numerics.precision import PRECISIONS
from seqconform.conformance.report.markdown import table
from seqconform.conformance.search.search import search
from seqconform.conformance.suites.results import skipped
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.spec.architecture import architectures

_HEADERS = ("Precision", "Mutant runs caught", "Right runs", "False alarms", "Least margin")


class _Fault(NamedTuple):
    size: float  # its largest error so far, in limits
    searched: int  # 0: its first failing case; 1: the clauses that it aims at; 2: all clauses
    place: int  # of its record


def _forgiving(agree: Callable[..., None], *arguments: Any) -> None:
    with contextlib.suppress(Inexact):
        agree(*arguments)


def _worst_error(record: Record, clauses: Iterable[str]) -> float:
    """Run all the drawn cases of these clauses on a mutant, going on past each wrong number."""
    plan = plan_of(record.name, record.seed, record.dtype)
    worst = 0.0
    with contextlib.closing(Adapter(plan, InProcess)) as adapter:
        for clause in (adapter.specs.clauses[each] for each in clauses):
            if skipped(adapter, built_in_suite(clause.spec), clause):
                continue
            check = built_in_suite(clause.spec).checks[clause.id]

            def regardless(trial: Trial, case: Case, run: Property = check.run) -> None:
                forgiving = functools.partial(_forgiving, trial.agree)
                with contextlib.suppress(Violation), mock.patch.object(trial, "agree", forgiving):
                    run(trial, case)
                trial.require(True, "")  # or the search would draw on for a case that passes

            lenient = dataclasses.replace(check.wrapped(regardless), needs=(), always=tuple)
            margins = search(adapter, lenient, shrink_seconds=0).margins
            worst = max(worst, 0, *(each.used for each in margins.values()))
    return worst


def _size(failed: Result) -> float:
    """A failure that no limit decided, such as a wrong bit, has all the room there is."""
    return failed.tightest.used if failed.tightest and failed.tightest.used > 1 else math.inf


def smallest_fault(records: Sequence[Record]) -> tuple[float, str]:
    """The mutant whose largest error on one seed is least. Only the candidates are run further."""
    faults = sorted(
        _Fault(max(map(_size, filter(fails, record.results)), default=math.inf), 0, place)
        for place, record in enumerate(records)
    )
    while faults[0].searched < 2:
        size, searched, place = faults[0]
        mutant = entries(PACKAGE)[records[place].name]
        others = [c.id for c in architectures()[mutant.spec].clauses if c.id not in mutant.breaks]
        size = max(size, _worst_error(records[place], others if searched else mutant.breaks))
        heapq.heapreplace(faults, _Fault(size, searched + 1, place))
    return faults[0].size, records[faults[0].place].name


def _least_room(records: Sequence[Record]) -> str:
    used = [
        (result.tightest.used, record.name, result.clause)
        for record in records
        for result in record.results
        if result.tightest and result.tightest.used
    ]
    share, name, clause = max(used, default=(0, "", ""))
    return f"{1 / share:.1f}× (`{name}`, `{clause}`)" if share else ""


def rooms(right: Sequence[Record], wrong: Sequence[Record]) -> str:
    rows = []
    for dtype in PRECISIONS:
        honest, mutants = ([r for r in each if r.dtype == dtype] for each in (right, wrong))
        caught, alarms = sum(map(is_caught, mutants)), sum(bool(false_alarms(r)) for r in honest)
        counts = f"{caught} of {len(mutants)}", str(len(honest)), str(alarms)
        rows.append((dtype, *counts, _least_room(honest)))
    text = table(_HEADERS, rows)
    if in_float32 := [record for record in wrong if record.dtype == "float32"]:
        size, name = smallest_fault(in_float32)
        text += f"\n\nThe smallest fault in float32 is {size:.1f}× its limit (`{name}`)."
    return text
