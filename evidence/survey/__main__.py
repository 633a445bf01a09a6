"""python -m evidence.survey run | confirm | show | page"""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from evidence.grading import in_parallel
from evidence.survey import confirming, grading, records
from evidence.survey import page as rendering
from evidence.survey.records import Surveyed
from evidence.survey.table import Table, causes_of
from seqconform.conformance.core.files import write_atomically
from seqconform.conformance.core.plan import LIBRARIES, Plan
from seqconform.conformance.core.results import Dtype
from seqconform.conformance.report import wording

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _known(library: str) -> str:
    if library not in LIBRARIES:
        raise typer.BadParameter(f"give one of {', '.join(LIBRARIES)}")
    return library


Library = Annotated[str, typer.Argument(callback=_known)]
Types = Annotated[list[str] | None, typer.Argument(help="Model types or globs. By default, all.")]
Folder = Annotated[Path, typer.Option("--records", help="Where each type's record is kept.")]
_RECORDS = Path("reports/lm/records")


def _chosen(names: list[str], patterns: list[str] | None) -> list[str]:
    for pattern in patterns or ():
        if not any(fnmatchcase(name, pattern) for name in names):
            raise typer.BadParameter(f"no model type matches {pattern!r}")
    return [name for name in names if any(fnmatchcase(name, each) for each in patterns or "*")]


def _kept(folder: Path, library: str, types: list[str] | None) -> Iterator[Surveyed]:
    kept = records.read(folder, library)
    return (kept[name] for name in _chosen(list(kept), types))


@app.command()
def run(
    library: Library,
    types: Types = None,
    again: Annotated[bool, typer.Option(help="Also those that have a record.")] = False,
    seed: int = 0,
    dtype: Dtype = "float32",
    jobs: Annotated[int, typer.Option(min=1)] = 1,
    folder: Folder = _RECORDS,
) -> None:
    """Grade each type that has no record for this version of the library, seed and dtype."""
    kept = {} if again else records.read(folder, library)
    plans = [
        Plan(target=library, model=name, specs=("lm",), seed=seed, dtype=dtype)
        for name in _chosen(grading.model_types(library), types)
        if name not in kept or not kept[name].is_current(seed, dtype)
    ]
    for record in in_parallel(grading.survey, plans, jobs):
        record.write(folder)
        red = [
            f"{wording.STATUS[each.outcome]} {each.clause}"
            for each in record.results
            if each.red and not each.echo_of
        ]
        found = f"not graded: {record.ungraded}" if record.ungraded else ", ".join(red) or "sound"
        print(f"{record.model}, {record.cpu_seconds} s: {found}", flush=True)


@app.command()
def confirm(
    library: Library,
    types: Types = None,
    silent: Annotated[
        bool, typer.Option(help="Also those of inputs that were never promised.")
    ] = False,
    folder: Folder = _RECORDS,
) -> None:
    """Run the standalone script of each red cell, unless that has been done."""
    os.environ["OMP_NUM_THREADS"] = "1"
    for kept in _kept(folder, library, types):
        record = confirming.confirmed(kept, silent)
        record.write(folder)
        for clause, found in record.confirmations.items():
            if not found.shown:
                print(f"NOT CONFIRMED: {record.model}, {clause}: {found.output}", flush=True)


@app.command()
def show(
    library: Library, types: Types = None, scripts: bool = False, folder: Folder = _RECORDS
) -> None:
    """Print the failures of some types, apart from those that follow from another."""
    for record in _kept(folder, library, types):
        for result in record.results:
            if (result.red or result.counterexample) and not result.echo_of:
                print(f"{record.model}: {result.observed or result.outcome} {result.clause}")
                print(*wording.failure_lines(result), sep="\n", end="\n\n")
                if scripts and result.counterexample:
                    print(result.counterexample.script, result.output, sep="\n")


@app.command()
def page(folder: Folder = _RECORDS, out: Path = Path("reports/lm")) -> None:
    """Write README.md and index.html. Fail if a red cell lacks its confirmation or its cause."""
    kept = {library: records.read(folder, library) for library in LIBRARIES}
    tables = [
        Table(name, each.values(), causes_of(name), grading.model_types(name))
        for name, each in kept.items()
        if each
    ]
    if not tables:
        raise typer.BadParameter(f"{folder} has no records: use `run` first")
    write_atomically(out / "README.md", rendering.render_markdown(tables))
    write_atomically(out / "index.html", rendering.render_html(tables))
    for each in tables:
        for cell in each.unexplained:
            lacking = "NO CAUSE" if cell.kind in ("wrong", "crash") else cell.kind.upper()
            print(f"{lacking}: {each.library}, {cell.model}, {cell.result.clause}")
        if each.not_run:
            print(f"NOT RUN: {each.library}, {wording.some(each.not_run)}")
        for cause in each.unused_causes:
            print(f"no cell has this cause: {each.library}, {cause.title}")
    print(f"The survey is in {out / 'index.html'}.")
    raise typer.Exit(1 if any(each.unexplained or each.not_run for each in tables) else 0)


if __name__ == "__main__":
    app()
