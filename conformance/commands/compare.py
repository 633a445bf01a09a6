"""seqconform compare"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, get_args

import typer
from tabulate import tabulate

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import write_atomically
from seqconform.conformance.core.ownership import stamped
from seqconform.conformance.core.results import Profile, Range, Report, Result, Values
from seqconform.conformance.numerics.precision import PRECISIONS
from seqconform.conformance.report import pages, verdict, wording
from seqconform.conformance.report.store import is_superseded, read_report, require_free_for_a_page
from seqconform.conformance.report.terminal import say


def compare(
    reports: Annotated[
        list[Path],
        typer.Argument(metavar="REPORT...", help="Reports or their folders, the baseline first."),
    ],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write them all as one HTML page.")
    ] = None,
) -> None:
    """Set reports side by side, and show what regressed from the first.

    Exit status: 1 if a later report shows less than the baseline: a clause has stopped passing or
    started to fail, more is declared away, or it is incomplete; 2 if the baseline is incomplete or
    graded nothing; otherwise 0.
    """
    if len(reports) < 2:
        raise CannotGrade("compare needs at least two reports")
    if html:
        require_free_for_a_page(html)
    names = [str(path.parent if path.name == "report.json" else path) for path in reports]
    if len(set(names)) < len(names):
        names = [f"{place}: {name}" for place, name in enumerate(names, 1)]
    loaded = dict(zip(names, map(read_report, reports), strict=True))
    if flaw := _flaw(loaded[names[0]]):
        raise CannotGrade(f"{names[0]} cannot be a baseline: {flaw}")
    for name, report in loaded.items():
        say(f"{name}: {report.implementation.name}, {wording.settings(report)}", "bold")
        for spec in verdict.graded_specs(report):
            say(f"  {verdict.subject(report, spec)} {verdict.tally(report, spec)}")

    rows = []
    for cells in pages.matrix(list(loaded.values())):
        statuses = [wording.STATUS[each.outcome] if each else "not run" for each in cells]
        if len(set(statuses)) > 1:
            clause = next(each.clause for each in cells if each)
            rows.append([clause, *statuses, _change(cells[0], cells[1:])])
    regressed = sum(row[-1] == "regressed" for row in rows)
    if rows:
        rows.sort(key=lambda row: row[-1] != "regressed")
        say("\n" + tabulate(rows, ["clause", *map(wording.printable, names), "change"]))
    flaws = [
        f"\n{name} cannot show that nothing regressed: {flaw}."
        for name, report in loaded.items()
        if (flaw := _flaw(report))
    ]
    flaws += [
        f"\n{name} is out of date: a later run into its folder has not finished, or graded nothing."
        for name, path in zip(names[1:], reports[1:], strict=True)
        if is_superseded(path)
    ]
    flaws += [
        f"\n{name} has regressed: {loss}"
        for name in names[1:]
        for loss in _losses(loaded[names[0]], loaded[name])
    ]
    failed = bool(regressed or flaws)
    summary = f"\nClauses that differ: {len(rows)}. Regressed: {regressed}."
    say(summary + "".join(flaws), "red" if failed else None)
    if html:
        write_atomically(html, stamped(html.name, pages.render_html(loaded)))
    raise typer.Exit(1 if failed else 0)


def _flaw(report: Report) -> str | None:
    if not report.complete:
        cause = report.problems[0] if report.problems else "its run was stopped, or is still going"
        return f"it is incomplete ({cause})"
    return "nothing was graded in it" if report.exit_status == 2 else None


def _losses(baseline: Report, later: Report) -> Iterator[str]:
    """The ways in which a report can show less although the same clauses pass."""
    before, after = baseline.implementation, later.implementation
    for operation, table in after.supports.items():
        for name, values in table.items() if operation in before.operations else ():
            if not _includes(values, before.supports.get(operation, {}).get(name)):
                yield f"SUPPORTS of {operation} now leaves out more values of {name}."
    for operation, names in after.compiles_for.items():
        new = [each for each in names if each not in before.compiles_for.get(operation, ())]
        if new and operation in before.operations:
            yield f"COMPILES_FOR of {operation} now keeps to a few values of {', '.join(new)}."
    for reading, choice in after.readings.items() - before.readings.items():
        yield f"it now declares {reading} as {choice!r}."
    if PRECISIONS[later.run.dtype].least_error > PRECISIONS[baseline.run.dtype].least_error:
        yield f"it was graded in {later.run.dtype}, whose limits are wider."
    if get_args(Profile).index(later.run.profile) < get_args(Profile).index(baseline.run.profile):
        yield f"it was graded in the {later.run.profile} profile, which has fewer cases."
    if later.run.checkpoint and not baseline.run.checkpoint:
        yield "it was graded on one checkpoint only."
    for situation in set(verdict.unseen(later)) - set(verdict.unseen(baseline)):
        yield f"this no longer came up: {situation}."
    yield from (each for each in wording.problems(later) if each not in wording.problems(baseline))


def _includes(values: Values, earlier: Values | None) -> bool:
    """None stands for any value."""
    if earlier is None or isinstance(values, str) or isinstance(earlier, str):
        return values == earlier
    now, then = (x.span if isinstance(x, Range) else x for x in (values, earlier))
    # A range is inside another if its first two values and its last are.
    telling = [*then[:2], then[-1]] if isinstance(now, range) and isinstance(then, range) else then
    return all(each in now for each in telling)


def _change(baseline: Result | None, later: list[Result | None]) -> str:
    if any(_regressed(baseline, each) for each in later):
        return "regressed"
    return "improved" if any(each and each.status == "pass" for each in later) else ""


def _regressed(before: Result | None, after: Result | None) -> bool:
    """To leave a clause out is a regression too, even one that failed."""
    was, now = (each.status if each else "not_offered" for each in (before, after))
    if was != now and (was == "pass" or now == "not_offered"):
        return True
    if after and after.broke:
        return not (before and before.broke)
    return bool(after and after.red) and not (before and before.red)
