"""seqconform check"""

from pathlib import Path
from typing import Annotated

import typer

from seqconform.conformance.commands import options
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Implementation, Report
from seqconform.conformance.report import terminal
from seqconform.conformance.report.store import ReportFolder
from seqconform.conformance.running.options import (
    require_a_verdict,
    require_clauses,
    require_selection,
)
from seqconform.conformance.running.run import Stopwatch
from seqconform.conformance.suites.catalog import Catalog
from seqconform.conformance.vectors.freshness import judged_once
from seqconform.conformance.vectors.judging import results_of
from seqconform.conformance.vectors.manifest import Manifest, read_manifest


def check(
    vectors: Annotated[Path, typer.Argument(help="The folder that `vectors` wrote.")],
    outputs: Annotated[Path, typer.Argument(help="The folder with your results.")],
    clause: options.Clauses = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The report's folder.", show_default="reports/OUTPUTS"),
    ] = None,
    spec: options.Folders = None,
    same_outputs: Annotated[
        bool, typer.Option("--same-outputs", help="Judge files that have been checked before.")
    ] = False,
) -> None:
    """Judge your results for a set of vectors, and write the report.

    Exit status: 0 if they conform, 1 if not, 2 if nothing could be judged.
    """
    catalog = options.catalog_of(spec)
    require_clauses(catalog, clause or ())
    with ReportFolder(out or options.default_out(str(outputs.resolve()))) as folder:
        report = folder.write(_judged(catalog, vectors, outputs, clause or [], same_outputs))
    terminal.show(report)
    terminal.say(f"Report: {folder.location / 'report.html'} (also .json and .md)")
    require_a_verdict(report)
    raise typer.Exit(report.exit_status)


def _judged(
    catalog: Catalog, vectors: Path, outputs: Path, clauses: list[str], same_outputs: bool
) -> Report:
    stopwatch, manifest = Stopwatch(), read_manifest(vectors)
    operations = _operations(catalog, manifest, vectors)
    if not outputs.is_dir():
        raise CannotGrade(f"there is no folder {outputs}")
    plan = Plan(
        target=str(outputs),
        specs=tuple({name.partition(".")[0] for name in operations}),
        clauses=tuple(clauses),
        dtype=manifest.cases[0].precision,
        device="vectors",
        seed=manifest.seed,
    )
    with judged_once(outputs, () if same_outputs else _chosen_files(catalog, plan, manifest)):
        results, unreadable = results_of(
            catalog.of(operations[0]), plan, manifest, vectors, outputs
        )
    implementation = Implementation(
        name=plan.target,
        framework="files",
        operations=operations,
        loads_weights=True,
        gradients=False,
        views=False,
        versions={},
        **manifest.model_dump(include={"supports", "readings"}),
    )
    report = Report(
        implementation=implementation,
        run=stopwatch.run(plan),
        complete=True,
        problems=tuple(unreadable),
        results=tuple(results),
    )
    require_selection(plan, report)
    return report


def _chosen_files(catalog: Catalog, plan: Plan, manifest: Manifest) -> list[str]:
    return [
        case.file
        for case in manifest.cases
        if any(plan.selects(catalog.clauses[x.clause or case.clause]) for x in case.limits.values())
    ]


def _operations(catalog: Catalog, manifest: Manifest, vectors: Path) -> tuple[str, ...]:
    for case in manifest.cases:
        for name in (case.clause, *(each.clause or case.clause for each in case.limits.values())):
            known = catalog.clauses.get(name)
            if not known or case.operation not in catalog.operations.keys() & known.operations:
                lacking = f"{name}, which this version does not have{catalog.hint(name)}"
                raise CannotGrade(f"{vectors} has cases of {lacking}")
    return tuple(dict.fromkeys(case.operation for case in manifest.cases))
