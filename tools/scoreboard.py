"""`python -m tools.scoreboard reports NAME...` puts reports/NAME on the scoreboard.

It writes README.md and index.html. A report that is not named never enters either.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from seqconform.conformance.core.files import write_atomically
from seqconform.conformance.core.plan import BUILT_IN
from seqconform.conformance.core.results import Report
from seqconform.conformance.report import markdown, pages, verdict, wording
from seqconform.conformance.report.store import read_report

_INTRODUCTION = """\
# Scoreboard

Written by `nox -s conformance` and `nox -s third_party`. Each rewrites the rows that it grades, and
leaves the full reports in this folder, with all of them side by side in `index.html`.

Passes are out of the clauses on the operations that are offered. Each known failure has a reason in
[impls/third_party/known](../impls/third_party/known). [Libraries](../docs/reference/libraries.md)
says what each row grades.
"""
# Copies of the reports that were named, since any later grading may write over reports/NAME.
_ADMITTED = ".scoreboard"
_HEADERS = ("Implementation", "Spec", *verdict.HEADERS[:3], "Declared", "Graded with")


def _rows(name: str, report: Report) -> list[list[str]]:
    versions = dict(report.implementation.versions)
    del versions["python"], versions["numpy"]
    versions["seqconform"] = report.run.versions["seqconform"]
    graded_with = f"{wording.versions(versions)}; {wording.settings(report)}"
    rows = (
        (name, spec, *verdict.row(report, spec)[:3], "; ".join(verdict.declared(report, spec)))
        for spec in verdict.graded_specs(report)
    )
    # An empty cell would be lost when the page is read back.
    return [[markdown.escape(cell or "none") for cell in (*row, graded_with)] for row in rows]


def write_scoreboard(folder: Path, graded: Sequence[str]) -> None:
    rows, page = [], folder / "README.md"
    for name in graded:
        report = read_report(folder / name)
        write_atomically(folder / _ADMITTED / f"{name}.json", report.model_dump_json())
        rows += _rows(name, report)
    if page.exists():  # a clone has the page, but not the reports behind it
        fresh = {(name, spec) for name, spec, *_ in rows}
        lines = [line for line in page.read_text("utf-8").splitlines() if line.startswith("| ")]
        kept = [line[2:-2].split(" | ") for line in lines[1:]]
        rows += [row for row in kept if (row[0], row[1]) not in fresh]
    rows.sort(key=lambda row: (row[1], row[0] not in BUILT_IN, row[0]))
    write_atomically(page, f"{_INTRODUCTION}\n{markdown.table(_HEADERS, rows)}\n")
    reports = {path.stem: read_report(path) for path in sorted(folder.glob(f"{_ADMITTED}/*.json"))}
    write_atomically(folder / "index.html", pages.render_html(reports))


if __name__ == "__main__":
    write_scoreboard(Path(sys.argv[1]), sys.argv[2:])
