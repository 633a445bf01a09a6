"""seqconform grade"""

import contextlib
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from seqconform.conformance.commands import options
from seqconform.conformance.commands.progress import Progress
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Dtype, Level, Profile
from seqconform.conformance.report import terminal
from seqconform.conformance.report.store import ReportFolder
from seqconform.conformance.running.jobs import grade_all
from seqconform.conformance.running.options import (
    Options,
    plan_of,
    require_a_verdict,
)

_INTERRUPTED = 130


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1e9:
        raise typer.BadParameter("it must be a positive number")
    return value


def grade(
    impl: options.Impl = None,
    command: options.Command = None,
    model: options.Model = None,
    trust_remote_code: options.TrustRemoteCode = False,
    spec: Annotated[
        list[str] | None, Option(metavar="NAME|FOLDER", help="Grade this spec only. Repeatable.")
    ] = None,
    clause: options.Clauses = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Leave these clauses out. Repeatable.")
    ] = None,
    last_failed: Annotated[
        bool, Option("--last-failed", help="Grade only what failed in the last run into --out.")
    ] = False,
    exit_first: Annotated[
        bool, Option("--exit-first", "-x", help="Stop at the first failure.")
    ] = False,
    weights: Annotated[
        Path | None, Option(metavar="PATH", help="Grade the model on this checkpoint.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="The config of bare --weights: .json or .toml.")
    ] = None,
    tokens: Annotated[
        Path | None, Option(metavar="FILE", help="Token ids for --weights: .json, .npy or text.")
    ] = None,
    level: Annotated[
        Level, Option(help="document leaves out our readings and our protocol.")
    ] = "reading",
    profile: Annotated[
        Profile, Option(help="quick has a quarter of the cases; deep has more, and larger ones.")
    ] = "standard",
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
    strict: Annotated[
        bool, Option("--strict", help="Also fail if the document is left unverified.")
    ] = False,
    jobs: Annotated[
        int | None,
        Option(min=1, max=256, help="Clauses graded at once.", show_default="one for each core"),
    ] = None,
    gateway: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="An execnet gateway, in place of --jobs. Repeatable."),
    ] = None,
) -> None:
    """Grade an implementation, and write its report.

    Exit status: 0 if every clause passed or was declared, 1 if not, 2 if nothing could be graded.
    """
    given = {name: value for name, value in locals().items() if name != "out"}
    catalog = options.catalog_of(spec)
    out = out or options.default_out(impl or command or "", model)
    plan = plan_of(catalog, Options(**given), out)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # CI cancels a job with this
    # The folder first: if the adapter does not load, an earlier report must not pass for this one.
    with ReportFolder(out) as folder, contextlib.closing(Progress()) as progress:
        report = grade_all(catalog, plan, folder, progress)
    terminal.show(report, progress.shown)
    terminal.say(f"Report: {folder.location / 'report.html'} (also .json and .md)")
    require_a_verdict(report)
    raise typer.Exit(report.exit_status if report.complete or report.problems else _INTERRUPTED)
