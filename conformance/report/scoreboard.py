"""`python -m conformance.report.scoreboard reports` writes README.md and index.html there."""

import sys
from pathlib import Path

from conformance.files import write_atomically
from conformance.harness.plan import BUILT_IN
from conformance.report import markdown, pages, wording
from conformance.report.model import Report
from conformance.report.store import read_report

_INTRODUCTION = """\
# Scoreboard

Written by `nox -s conformance` and `nox -s third_party`. Each rewrites the rows that it grades, and
leaves the full reports in this folder, with all of them side by side in `index.html`.

Passes are out of the clauses on the operations that are offered, and a library that offers one
kernel conforms in part. Each known failure has a reason in
[impls/third_party/known](../impls/third_party/known).
"""
_HEADERS = ("Implementation", *wording.VERDICT_HEADERS, "Graded with")


def _rows(name: str, report: Report) -> list[list[str]]:
    versions = dict(report.implementation.versions)
    del versions["python"], versions["numpy"]
    graded_with = markdown.escape(f"{wording.versions(versions)}; {wording.settings(report)}")
    return [[markdown.escape(name), *row, graded_with] for row in wording.verdict_rows(report)]


def write_scoreboard(folder: Path) -> None:
    reports = {path.parent.name: read_report(path) for path in sorted(folder.glob("*/report.json"))}
    rows = [row for name, report in reports.items() for row in _rows(name, report)]
    page = folder / "README.md"
    if page.exists():  # a clone has the page, but not the reports behind it
        fresh = {row[0] for row in rows}
        lines = [line for line in page.read_text("utf-8").splitlines() if line.startswith("| ")]
        kept = [line[2:-2].split(" | ") for line in lines[1:]]
        rows += [row for row in kept if row[0] not in fresh]
    rows.sort(key=lambda row: (row[1], row[0] not in BUILT_IN, row[0]))
    write_atomically(page, f"{_INTRODUCTION}\n{markdown.table(_HEADERS, rows)}\n")
    write_atomically(folder / "index.html", pages.render_html(reports))


if __name__ == "__main__":
    write_scoreboard(Path(sys.argv[1]))
