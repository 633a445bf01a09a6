"""The failures and the summary. Everything is printed as text, never as markup."""

from collections.abc import Collection
from textwrap import indent

from rich.console import Console

from seqconform.conformance.core.results import Report, Result
from seqconform.conformance.report import verdict, wording

_OUTPUT_LINES = 12
_STYLES = {"good": "green", "limited": "green", "warning": "yellow", "bad": "red"}


def say(text: str = "", style: str | None = None, *, error: bool = False) -> None:
    console = Console(stderr=error, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(wording.printable(text), style=style)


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


def show(report: Report, shown: Collection[Result] = ()) -> None:
    """The failures that were `shown` as they came are not told again."""
    for alike in wording.distinct_failures(report):
        alike.sort(key=lambda each: each not in shown)
        likewise = wording.likewise(alike)
        if alike[0] not in shown:
            show_failure(alike[0])
        elif likewise:
            say(f"\n{alike[0].clause}, shown above:", "red")
        if likewise:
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
