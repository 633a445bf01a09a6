"""A report as GitHub-flavoured Markdown."""

import html
import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from seqconform.conformance.core.results import Report, Result
from seqconform.conformance.report import verdict, wording

_OUTPUT_CHARACTERS = 2_000
# What could start emphasis, a link, a cell, a heading, mathematics, a mention or a bare URL.
_MARKUP = re.compile(r"[\\`*\[\]|#~$@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def escape(text: str) -> str:
    one_line = " ".join(wording.printable(text).split())
    return html.escape(_MARKUP.sub(r"\\\g<0>", one_line), quote=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Cells are Markdown already. Padding is dropped, so one long cell widens no other line."""
    padded = tabulate(list(rows), headers, tablefmt="github", disable_numparse=True)
    return re.sub(r"-{4,}(?=\|)", "---", re.sub(r" +\|", " |", padded))


def _block(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{wording.printable(text)}\n{fence}"


def _failure(alike: Sequence[Result]) -> Iterable[str]:
    result = alike[0]
    yield f"### {wording.heading(result)} {escape(result.clause)}"
    yield f"{escape(result.text)} ({result.basis}; {escape(result.section)})"
    yield _block("\n".join(wording.failure_lines(result)))
    yield escape(wording.likewise(alike))
    if result.counterexample and result.counterexample.script:
        yield _block(result.counterexample.script.strip(), "python")
    if result.output.strip():
        yield "The adapter's last output:"
        yield _block(result.output[-_OUTPUT_CHARACTERS:].strip())


def render(report: Report) -> str:
    specs = verdict.graded_specs(report)
    parts = [
        f"# Conformance of {escape(report.implementation.name)}",
        table(verdict.HEADERS, [[*map(escape, verdict.row(report, spec))] for spec in specs]),
        *(escape(verdict.why_unverified(report, spec)) for spec in specs),
        escape(
            f"Graded with {wording.settings(report)}, in {report.run.seconds:g} s "
            f"({report.run.machine}). Adapter: {wording.versions(report.implementation.versions)}. "
            f"Grader: {wording.versions(report.run.versions)}."
        ),
        *(f"**Problem:** {escape(problem)}" for problem in wording.problems(report)),
    ]
    if not report.complete:
        parts.insert(1, "**Incomplete:** clauses that the run did not reach count as errors.")
    if failures := wording.distinct_failures(report):
        parts += ["## Failures", escape(wording.lead(report))]
        parts += [part for alike in failures for part in _failure(alike)]
    if silent := wording.silently_wrong(report):
        parts += ["## Unsupported, and taken in silence"]
        parts += [part for each in silent for part in _failure([each])]
    for spec in specs:
        rows = [
            (each.clause, each.basis, wording.STATUS[each.outcome], each.cases or "",
             wording.margin(each.tightest), escape(wording.note(each)))
            for each in report.results
            if each.spec == spec and report.concerns(each)
        ]  # fmt: skip
        parts += [
            f"## {spec}",
            table(("Clause", "Basis", "Status", "Cases", "Largest error", "Note"), rows),
        ]
        if sizes := wording.sizes(report, spec):
            cells = [(operation, escape(text)) for operation, text in sizes.items()]
            parts.append(table(("Operation", "Sizes that the verdict covers"), cells))
    return "\n\n".join(filter(None, parts)) + "\n"
