"""seqconform replay"""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.adapters.process import WorkerProcess
from seqconform.conformance.checks import plugins
from seqconform.conformance.checks.check import checks_of
from seqconform.conformance.commands import options
from seqconform.conformance.core.errors import CannotGrade, NotOffered, OutOfRange
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.unknown import why_unknown
from seqconform.conformance.report import terminal, wording
from seqconform.conformance.running import planning
from seqconform.conformance.running.grading import failure_result, not_graded
from seqconform.conformance.search.diagnosis import rounding_only
from seqconform.conformance.search.search import Failure, run_case
from seqconform.conformance.vectors import casefile
from seqconform.spec.architecture import all_clauses


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A case from a report's cases/.")],
    impl: options.Impl = None,
    command: options.Command = None,
    python: options.Python = None,
    device: options.Device = "cpu",
    spec: options.Folders = None,
) -> None:
    """Run one saved case in this process, so that breakpoint() and debuggers work.

    With --python or --command it runs in a worker. Exit status: 0 if the case passes, 1 if not.
    """
    plugins.find_all(spec)
    header, case = casefile.load(file)
    clause = all_clauses().get(header.clause)
    if clause is None:
        lacking = f"{header.clause}, which this version does not have{why_unknown(header.clause)}"
        raise CannotGrade(f"{file} is a case of {lacking}")
    check = checks_of(clause.spec)[clause.id]
    target = planning.target_of(impl, command, python)
    plan = Plan(**target, specs=(clause.spec,), dtype=header.dtype, device=device)
    host = WorkerProcess if python or command else InProcess
    with contextlib.closing(Adapter(plan, host)) as adapter:
        if skipped := not_graded(adapter, clause):
            raise CannotGrade(f"cannot replay {clause.id}: {skipped.message}")
        trial, outcome = run_case(adapter, check, case)
        if isinstance(outcome, Failure):
            diagnosis = rounding_only(adapter, check, outcome)
            terminal.show_failure(failure_result(clause, outcome, diagnosis))
            raise typer.Exit(1)
    if isinstance(outcome, NotOffered):
        raise CannotGrade(f"{plan.target} declined the case: {outcome}")
    if isinstance(outcome, OutOfRange):
        raise CannotGrade(f"cannot replay {clause.id}: {outcome}")
    margin = wording.margin(max(trial.margins, key=lambda each: each.used, default=None))
    terminal.say(f"{clause.id} holds on this case{margin and f' (error {margin})'}", "green")
