"""seqconform grade"""

import re
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from conformance.commands import options
from conformance.harness import known_failures as known
from conformance.harness.adapter import Adapter
from conformance.harness.outcomes import CannotGrade
from conformance.harness.plan import Plan
from conformance.harness.run import Grading
from conformance.report import terminal
from conformance.report.model import Dtype, Level, Profile, Report

_INTERRUPTED = 130


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1e9:
        raise typer.BadParameter("it must be a positive number")
    return value


def grade(
    impl: options.Impl,
    spec: Annotated[
        list[str] | None, Option(metavar="NAME", help="Grade this architecture only. Repeatable.")
    ] = None,
    clause: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="A clause id, its leading parts, or a glob. Repeatable."),
    ] = None,
    level: Annotated[Level, Option(help="document leaves out the readings.")] = "reading",
    profile: Annotated[Profile, Option(help="A quarter, one or ten times the cases.")] = "standard",
    dtype: Annotated[Dtype, Option(help="tf32: float32 tensors, TF32 products.")] = "float32",
    device: options.Device = "cpu",
    python: options.Python = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The report's folder.", show_default="reports/IMPL")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same verdicts.")] = 0,
    timeout: Annotated[
        float, Option(metavar="SECONDS", callback=_positive, help="The longest one call may take.")
    ] = Plan.model_fields["timeout"].default,
    max_memory: Annotated[
        float | None,
        Option(metavar="GIB", callback=_positive, help="Per adapter.", show_default="half the RAM"),
    ] = None,
    known_failures: Annotated[
        Path | None, Option(metavar="FILE", help="The clauses expected to fail, with reasons.")
    ] = None,
    jobs: Annotated[int, Option(min=1, max=256, help="Clauses graded at once.")] = 1,
    gateway: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="A pytest-xdist gateway, in place of --jobs. Repeatable."),
    ] = None,
) -> None:
    """Grade an implementation, and write its report.

    Exit status: 0 if all that it offers conforms, 1 if not, 2 if nothing could be graded.
    """
    options.require_clauses(clause or ())
    plan = Plan(
        target=impl,
        python=python,
        specs=tuple(options.architecture(name).name for name in spec or ()),
        clauses=tuple(clause or ()),
        level=level,
        profile=profile,
        dtype=dtype,
        device=device,
        seed=seed,
        timeout=timeout,
        max_memory_gib=max_memory,
        known_failures=known.load(known_failures) if known_failures else {},
        jobs=jobs,
        gateways=tuple(gateway or ()),
    )
    out = out or Path("reports", re.sub(r"[^\w.-]+|^\.*$", "-", Path(impl).name.replace(".py", "")))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # CI cancels a job with this
    grading = Grading(_load(plan, out), out)
    with terminal.progress(len(grading.pending)) as advance:
        report = grading.run(advance)
    terminal.show(report)
    terminal.say(f"Report: {out / 'report.html'} (also .json and .md)")
    if report.exit_status == 2:
        raise CannotGrade(f"nothing was graded: {_why_nothing(report)}")
    raise typer.Exit(report.exit_status if report.complete or report.problems else _INTERRUPTED)


def _load(plan: Plan, out: Path) -> Adapter:
    try:
        return Adapter(plan)
    except CannotGrade as error:
        if (out / "report.json").exists():
            raise CannotGrade(f"{error}\nThe report in {out} is from an earlier run.") from None
        raise


def _why_nothing(report: Report) -> str:
    if report.tally().declined_cases:
        return "every clause had a case that the adapter declined with NotImplementedError"
    offered = ", ".join(report.implementation.operations)
    return f"these options select no clause for what the adapter offers ({offered})"
