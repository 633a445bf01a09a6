"""Writes a report in every format, and reads report.json back."""

from pathlib import Path

from pydantic import ValidationError

from seqconform.conformance.core.files import MIB, read_text, refusal, write_atomically
from seqconform.conformance.core.results import Report
from seqconform.conformance.report import junit, markdown, pages

_LARGEST_REPORT = 64 * MIB


def write_report(report: Report, folder: Path) -> None:
    files = {
        "report.json": report.model_dump_json(indent=1) + "\n",
        "report.md": markdown.render(report),
        "report.html": pages.render_html({report.implementation.name: report}),
        "junit.xml": junit.render(report),
        "badge.svg": pages.render_badge(report),
    }
    for name, content in files.items():
        write_atomically(folder / name, content)


def read_report(path: Path) -> Report:
    """`path` is a report.json or its folder."""
    file = path / "report.json" if path.is_dir() else path
    try:
        return Report.model_validate_json(read_text(file, _LARGEST_REPORT))
    except ValidationError as error:
        raise refusal(file, error, Report, "report") from None
