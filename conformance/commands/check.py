"""seqconform check"""

from pathlib import Path
from typing import Annotated

import typer

from seqconform.conformance.checks import plugins
from seqconform.conformance.commands import options
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Implementation, Report
from seqconform.conformance.core.unknown import why_unknown
from seqconform.conformance.report import terminal
from seqconform.conformance.report.store import write_report
from seqconform.conformance.running import planning
from seqconform.conformance.running.run import Stopwatch
from seqconform.conformance.vectors.judging import results_of
from seqconform.conformance.vectors.manifest import Manifest, read_manifest
from seqconform.spec.architecture import all_clauses, all_operations


def check(
    vectors: Annotated[Path, typer.Argument(help="The folder that `vectors` wrote.")],
    outputs: Annotated[Path, typer.Argument(help="The folder with your results.")],
    clause: options.Clauses = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The report's folder.", show_default="reports/OUTPUTS"),
    ] = None,
    spec: options.Folders = None,
) -> None:
    """Judge your results for a set of vectors, and write the report.

    Exit status: 0 if they conform, 1 if not, 2 if nothing could be judged.
    """
    plugins.find_all(spec)
    planning.require_clauses(clause or ())
    stopwatch, manifest = Stopwatch(), read_manifest(vectors)
    operations = _operations(manifest, vectors)
    if not outputs.is_dir():
        raise CannotGrade(f"there is no folder {outputs}")
    plan = Plan(
        target=str(outputs),
        specs=tuple({name.partition(".")[0] for name in operations}),
        clauses=tuple(clause or ()),
        dtype=manifest.cases[0].precision,
        device="vectors",
        seed=manifest.seed,
    )
    results, unreadable = results_of(plan, manifest, vectors, outputs)
    implementation = Implementation(
        name=plan.target,
        framework="files",
        operations=operations,
        loads_weights=True,
        gradients=False,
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
    out = out or options.default_out(str(outputs.resolve()))
    write_report(report, out)
    terminal.show(report)
    terminal.say(f"Report: {out / 'report.html'} (also .json and .md)")
    planning.require_a_verdict(report)
    raise typer.Exit(report.exit_status)


def _operations(manifest: Manifest, vectors: Path) -> tuple[str, ...]:
    for case in manifest.cases:
        for name in (case.clause, *(each.clause or case.clause for each in case.limits.values())):
            known = all_clauses().get(name)
            if not known or case.operation not in all_operations().keys() & known.operations:
                lacking = f"{name}, which this version does not have{why_unknown(name)}"
                raise CannotGrade(f"{vectors} has cases of {lacking}")
    return tuple(dict.fromkeys(case.operation for case in manifest.cases))
