"""seqconform replay"""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from conformance import planning
from conformance.commands import options
from conformance.harness import casefile, plugins
from conformance.harness.adapter import Adapter
from conformance.harness.check import checks_of
from conformance.harness.diagnosis import rounding_only
from conformance.harness.grading import failure_result, not_graded
from conformance.harness.in_process import InProcess
from conformance.harness.outcomes import CannotGrade, NotOffered, OutOfRange
from conformance.harness.plan import Plan
from conformance.harness.process import WorkerProcess
from conformance.harness.search import Failure, run_case
from conformance.harness.unknown import why_unknown
from conformance.report import terminal, wording
from spec.architecture import all_clauses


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
