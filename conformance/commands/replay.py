"""seqconform replay"""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.adapters.process import WorkerProcess
from seqconform.conformance.commands import options
from seqconform.conformance.commands.sudden_exit import failing_on_exit
from seqconform.conformance.core.errors import CannotGrade, NotOffered, OutOfRange
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.report import terminal, wording
from seqconform.conformance.running.clause import failure_result
from seqconform.conformance.running.options import (
    target_of,
)
from seqconform.conformance.search.case import Failure, run_case
from seqconform.conformance.search.diagnosis import rounding_only
from seqconform.conformance.suites.results import skipped
from seqconform.conformance.vectors import casefile


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A case from a report's cases/.")],
    impl: options.Impl = None,
    command: options.Command = None,
    model: options.Model = None,
    trust_remote_code: options.TrustRemoteCode = False,
    seed: Annotated[int, typer.Option(help="That of the run, if it drew the model.")] = 0,
    python: options.Python = None,
    device: options.Device = "cpu",
    spec: options.Folders = None,
) -> None:
    """Run one saved case in this process, so that breakpoint() and debuggers work.

    With --python or --command it runs in a worker.

    Exit status: 0 if the case passes, 1 if it fails, 2 if it gets no verdict.
    """
    catalog = options.catalog_of(spec)
    header, case = casefile.load(file)
    clause = catalog.clauses.get(header.clause)
    if clause is None:
        lacking = f"{header.clause}, which this version does not have{catalog.hint(header.clause)}"
        raise CannotGrade(f"{file} is a case of {lacking}")
    suite = catalog.suite(clause.spec)
    check = suite.checks[clause.id]
    target = target_of(impl, command, python)
    target |= {"model": model, "trust_remote_code": trust_remote_code, "seed": seed}
    plan = Plan(**target, specs=(clause.spec,), dtype=header.dtype, device=device)
    host = WorkerProcess if python or command else InProcess
    with failing_on_exit(), contextlib.closing(Adapter(plan, host, catalog)) as adapter:
        if ruled_out := skipped(adapter, suite, clause):
            raise CannotGrade(f"cannot replay {clause.id}: {ruled_out.message}")
        trial, outcome = run_case(adapter, check, case)
        if isinstance(outcome, Failure):
            diagnosis = rounding_only(adapter, check, outcome)
            terminal.show_failure(failure_result(suite, clause, outcome, diagnosis))
            raise typer.Exit(1)
    if isinstance(outcome, NotOffered):
        raise CannotGrade(f"{plan.target} declined the case: {outcome}")
    if isinstance(outcome, OutOfRange):
        raise CannotGrade(f"cannot replay {clause.id}: {outcome}")
    if not trial.judged or (trial.gave_zeros and not trial.decisive):
        raise CannotGrade(
            f"the case shows nothing of {clause.id}: the results were all zero or NaN"
        )
    margin = wording.margin(max(trial.margins, key=lambda each: each.used, default=None))
    terminal.say(
        f"{clause.id} holds on this case{margin and f' (largest error: {margin})'}", "green"
    )
