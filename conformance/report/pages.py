"""The HTML report and the SVG badge. Both are self-contained, and run no script."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import jinja2
from markupsafe import Markup

from seqconform.conformance.core.results import Report, Result, Sample
from seqconform.conformance.report import glossary, verdict, wording

_PLOT_DECADES = (-4, 6)  # of error over limit
_BADGE_COLOURS = {"good": "#2e7d32", "limited": "#1565c0", "warning": "#a15c00", "bad": "#c62828"}
_BADGE_CHARACTERS = 110


def _as_text(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return wording.printable(str(value)) if is_text else value


def _plot_points(errors: Sequence[float]) -> list[tuple[float, float, bool]]:
    """Per position: x and y in [0, 1] on a logarithmic scale, and whether it is over the limit."""
    low, high = _PLOT_DECADES
    decades = [min(math.log10(max(error, 10.0**low)), high) for error in errors]
    return [
        ((position + 0.5) / len(errors), (decade - low) / (high - low), decade > 0)
        for position, decade in enumerate(decades)
    ]


def _value_scale(rows: Mapping[str, Sequence[Sample]]) -> tuple[float, float]:
    """The least and the greatest of the finite values and zero, never equal."""
    numbers = [
        float(x) for row in rows.values() for each in row for x in (each.expected, each.actual)
    ]
    finite = [0.0, *filter(math.isfinite, numbers)]
    return min(finite), max(finite) if max(finite) > min(finite) else 1.0


def _height(number: str, low: float, high: float) -> float | None:
    return (float(number) - low) / (high - low) if math.isfinite(float(number)) else None


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("seqconform.conformance.report"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"wording": wording, "plot_points": _plot_points, "decades": _PLOT_DECADES}
_TEMPLATES.globals |= {"value_scale": _value_scale, "height": _height}
_TEMPLATES.globals |= {"verdict": verdict, "terms": glossary.TERMS}


def matrix(reports: Sequence[Report]) -> list[list[Result | None]]:
    """A row per clause that concerns any of the reports, with a cell per report."""
    columns = [{result.clause: result for result in report.results} for report in reports]
    wanted = {each.clause for report in reports for each in filter(report.concerns, report.results)}
    clauses = {clause: None for column in columns for clause in column if clause in wanted}
    return [[column.get(clause) for column in columns] for clause in clauses]


def render_html(reports: Mapping[str, Report]) -> str:
    rows = matrix(list(reports.values()))
    return _TEMPLATES.get_template("report.html.jinja").render(reports=reports, rows=rows)


def render_badge(report: Report) -> str:
    tally, run, specs = verdict.tally(report), report.run, verdict.graded_specs(report)
    if report.complete and report.exit_status == 1 and tally.tone != "bad":
        tally = tally._replace(verdict="fails")
    subject = verdict.subject(report, specs[0]) if len(specs) == 1 else " ".join(specs)
    unusual = [each for each in (run.dtype, run.profile) if each not in ("float32", "standard")]
    notes = verdict.declared(report)
    if any(each.shapes for each in report.results):
        notes.append("on a few shapes")
    if run.checkpoint:
        notes.append("on one checkpoint")
    if verdict.unseen(report):
        notes.append("some paths not reached")
    if left_out := verdict.left_out(report):
        notes.append(f"{left_out} not run")
    passed = f"{tally.verdict}: {tally.passed}"
    parts = [passed] if tally.tone == "bad" else [passed, *notes]
    return _TEMPLATES.get_template("badge.svg.jinja").render(
        label=" ".join([subject, *unusual]),
        message=textwrap.shorten("; ".join(parts), _BADGE_CHARACTERS, placeholder=" …"),
        colour=_BADGE_COLOURS[tally.tone],
    )
