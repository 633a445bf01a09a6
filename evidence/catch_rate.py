"""Does the suite catch every wrong implementation, and can every clause fail?"""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from evidence.catalog import entries
from evidence.grading import grade
from evidence.records import Record
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Dtype, Result
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.report.markdown import escape, table

PACKAGE = "evidence.mutants"


@dataclass(frozen=True)
class Hunt:
    mutant: str
    seed: int
    full: bool
    dtype: Dtype = "float32"


def runnable(dtype: Dtype) -> list[str]:
    """NumPy has no bfloat16. The float32 run also takes those that are wrong only in another."""
    mutants = [each for each in entries(PACKAGE).values() if dtype in ("float32", *each.dtypes)]
    return [each.name for each in mutants if (each.FRAMEWORK, dtype) != ("numpy", "bfloat16")]


def fails(result: Result) -> bool:
    """An error counts only with a case that caused it: "undecided" has caught nothing."""
    return result.broke and result.counterexample is not None


def catches(mutant: str, result: Result) -> bool:
    """A mutant that dodges a clause by declining cases is caught if it earns no pass there."""
    return fails(result) or (
        result.declined > 0 and result.clause in entries(PACKAGE)[mutant].breaks
    )


def plan_of(name: str, seed: int, dtype: Dtype) -> Plan:
    """A fault that only another precision or profile can show is graded there."""
    mutant = entries(PACKAGE)[name]
    options = {
        "dtype": dtype if dtype in mutant.dtypes else mutant.dtypes[0],
        "profile": "deep" if mutant.deep else "standard",
    }
    return Plan.model_validate({"target": f"{PACKAGE}:{name}", "seed": seed, **options})


def hunt(task: Hunt) -> Record:
    """Run the clauses that the mutant aims at; then the others, all or until one catches it.

    A coarse precision hides dozens of mutants, and every clause for each would take an hour.
    """
    mutant = entries(PACKAGE)[task.mutant]
    plan = plan_of(task.mutant, task.seed, task.dtype)
    results = list(grade(plan, mutant.breaks))
    missed = not any(catches(task.mutant, each) for each in results)
    if task.full or (missed and task.dtype == "float32"):
        for result in grade(plan, [each for each in Specs().clauses if each not in mutant.breaks]):
            results.append(result)
            if fails(result) and not task.full:
                break
    return Record(name=task.mutant, seed=task.seed, dtype=task.dtype, results=tuple(results))


def is_caught(record: Record) -> bool:
    aimed = [each for each in record.results if each.clause in entries(PACKAGE)[record.name].breaks]
    dodged = bool(aimed) and all(catches(record.name, each) for each in aimed)
    return dodged or any(map(fails, record.results))


def failed_by(records: Sequence[Record]) -> dict[str, list[str]]:
    """For each clause about an implementation, in the records' specs, the mutants that fail it."""
    specs = {entries(PACKAGE)[record.name].spec for record in records}
    found: dict[str, dict[str, None]] = {
        clause.id: {}
        for clause in Specs().clauses.values()
        if clause.subject == "implementation" and clause.spec in specs
    }
    for record in records:
        for result in filter(fails, record.results):
            found[result.clause][record.name] = None
    return {clause: list(names) for clause, names in found.items()}


def matrix(records: Sequence[Record]) -> str:
    """CSV. A cell says on how many seeds it was caught, and is empty if the pair never ran."""
    cells: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for record in records:
        for result in record.results:
            cells[result.clause, record.name].append(catches(record.name, result))
    names = list(dict.fromkeys(record.name for record in records))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["clause", *names])
    for clause in failed_by(records):
        row = [cells[clause, name] for name in names]
        writer.writerow([clause, *(f"{sum(cell)} of {len(cell)}" if cell else "" for cell in row)])
    return text.getvalue()


def summary(records: Sequence[Record]) -> str:
    seeds = sorted({record.seed for record in records})
    caught: dict[str, list[bool]] = defaultdict(list)
    for record in records:
        caught[record.name].append(is_caught(record))
    by_mutant = [
        (name, escape(entries(PACKAGE)[name].description), f"{sum(runs)} of {len(runs)}")
        for name, runs in caught.items()
    ]
    by_clause = [
        (clause, ", ".join(names) or "NONE") for clause, names in failed_by(records).items()
    ]
    parts = (
        "# Mutants",
        f"{len(caught)} mutants on seeds {seeds}. matrix.csv has a cell per clause and mutant.",
        table(("Mutant", "Fault", "Seeds caught"), by_mutant),
        "## Clauses",
        table(("Clause", "Failed by"), by_clause),
    )
    return "\n\n".join(parts) + "\n"
