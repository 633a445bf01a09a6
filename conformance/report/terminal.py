"""The progress display and the summary. Everything is printed as text, never as markup."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from textwrap import indent

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from seqconform.conformance.core.results import Report, Result
from seqconform.conformance.report import verdict, wording

_OUTPUT_LINES = 12
_LOG_EVERY_SECONDS = 5.0
_STYLES = {"good": "green", "limited": "green", "warning": "yellow", "bad": "red"}


def say(text: str = "", style: str | None = None, *, error: bool = False) -> None:
    console = Console(stderr=error, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(wording.printable(text), style=style)


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """A bar on a terminal; in a log, a line every few seconds and for each failure."""
    console = Console(file=sys.stderr)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    live = console.is_interactive
    bar = Progress(
        *columns, console=console, transient=True, disable=not live, redirect_stdout=False
    )
    task = bar.add_task("", total=total)
    logged = 0.0

    def advance(result: Result) -> None:
        nonlocal logged
        bar.update(task, advance=1, description=result.clause)
        if result.red or (not live and time.monotonic() - logged > _LOG_EVERY_SECONDS):
            logged = time.monotonic()
            done = f"[{bar.tasks[0].completed:.0f}/{total}]"
            console.out(done, result.clause, wording.STATUS[result.outcome], highlight=False)

    with bar if live else contextlib.nullcontext():
        yield advance


def show_failure(result: Result) -> None:
    say(f"\n{wording.STATUS[result.outcome]} {result.clause}", "bold red")
    say(indent(result.text, "  "), "italic")
    say(indent("\n".join(wording.failure_lines(result)), "  "))
    if output := result.output.strip().splitlines()[-_OUTPUT_LINES:]:
        say("  the adapter's last output:")
        say(indent("\n".join(line[:300] for line in output), "    "), "dim")


def _show_sizes(report: Report, spec: str) -> None:
    """Of a whole model's many parts, only those that limit their sizes."""
    sizes = wording.sizes(report, spec)
    for operation, text in sizes.items():
        leading = operation in report.implementation.supports or operation.endswith(".model")
        if leading or f"{spec}.model" not in sizes:
            say(f"    Sizes of {operation}: {text}", "dim")


def _show_verdict(report: Report, spec: str) -> None:
    tally = verdict.tally(report, spec)
    headline = f"  {verdict.subject(report, spec)} {tally}. {verdict.not_offered(report, spec)}"
    say(headline.rstrip(), _STYLES[tally.tone])
    if document := verdict.against_the_document(report, spec):
        text = f"    Against the document alone, {document}. {verdict.why_unverified(report, spec)}"
        say(text.rstrip(), _STYLES[document.tone])
    for limit in verdict.limits(report, spec):
        say(f"    {limit}", "yellow")
    _show_sizes(report, spec)


def show(report: Report) -> None:
    for alike in wording.distinct_failures(report):
        show_failure(alike[0])
        if likewise := wording.likewise(alike):
            say(f"  {likewise}")
    known: dict[str, list[str]] = {}
    for each in report.results:
        if each.status == "known_failure":
            known.setdefault(each.message, []).append(each.clause)
    for message, clauses in known.items():
        say(f"\nknown failure {wording.some(clauses)}: {message}", "yellow")

    for each in wording.silently_wrong(report):
        say(f"\n{wording.heading(each)} {each.clause}: {each.message}", "yellow")
        say(indent("\n".join(each.reproduce[:1]), "  "))

    settings = f"{wording.settings(report)}, {report.run.seconds:g} s"
    say(f"\n{report.implementation.name}: {settings}", "bold")
    for spec in verdict.graded_specs(report):
        _show_verdict(report, spec)
    if not report.complete:
        say("The run was cut short. Clauses that it did not reach count as errors.", "red")
    for problem in wording.problems(report):
        say(problem, "red")
    if lead := wording.lead(report):
        say(lead)
