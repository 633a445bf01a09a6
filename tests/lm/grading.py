"""Grades a language model in this process, as the command would."""

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.running.run import Run
from seqconform.conformance.suites.catalog import Catalog


def graded(target, *clauses, **options):
    """By clause, without `lm.`: the results of those that were chosen."""
    catalog = Catalog()
    plan = Plan(target=str(target), clauses=tuple(f"lm.{each}" for each in clauses), **options)
    run = Run(Adapter(plan.model_copy(update={"specs": ("lm",)}), InProcess, catalog), catalog)
    for clause in list(run.pending):
        run.grade(clause)
    return {x.clause.removeprefix("lm."): x for x in run.report().results if x.selected}


def outcomes(target, *clauses, **options):
    return {name: each.outcome for name, each in graded(target, *clauses, **options).items()}
