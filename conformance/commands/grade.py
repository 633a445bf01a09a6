"""seqconform grade"""

import re
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from conformance.commands import options
from conformance.harness import gateways, own_model
from conformance.harness import known_failures as known
from conformance.harness.adapter import Adapter
from conformance.harness.outcomes import CannotGrade
from conformance.harness.plan import OwnFiles, Plan
from conformance.harness.run import Grading
from conformance.report import terminal
from conformance.report.model import Dtype, Level, Profile, Report
from conformance.validation import stored_fields

_INTERRUPTED = 130


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1e9:
        raise typer.BadParameter("it must be a positive number")
    return value


def grade(
    impl: options.Impl,
    spec: Annotated[
        list[str] | None, Option(metavar="NAME", help="Grade this architecture only. Repeatable.")
    ] = None,
    clause: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="A clause id, its leading parts, or a glob. Repeatable."),
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="PATH", help="Grade the model on this checkpoint.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="The config of bare --weights: .json or .toml.")
    ] = None,
    tokens: Annotated[
        Path | None, Option(metavar="FILE", help="Token ids for --weights: .json, .npy or text.")
    ] = None,
    level: Annotated[
        Level, Option(help="document leaves out our readings and our protocol.")
    ] = "reading",
    profile: Annotated[
        Profile, Option(help="quick has a quarter of the cases; deep has more, and larger ones.")
    ] = "standard",
    dtype: Annotated[Dtype, Option(help="tf32: float32 tensors, TF32 products.")] = "float32",
    device: options.Device = "cpu",
    python: options.Python = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The report's folder.", show_default="reports/IMPL")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same verdicts.")] = 0,
    timeout: Annotated[
        float, Option(metavar="SECONDS", callback=_positive, help="The longest one call may take.")
    ] = Plan.model_fields["timeout"].default,
    max_memory: Annotated[
        float | None,
        Option(metavar="GIB", callback=_positive, help="Per adapter.", show_default="half the RAM"),
    ] = None,
    known_failures: Annotated[
        Path | None, Option(metavar="FILE", help="The clauses expected to fail, with reasons.")
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 unless all that is offered was shown.")
    ] = False,
    jobs: Annotated[int, Option(min=1, max=256, help="Clauses graded at once.")] = 1,
    gateway: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="A pytest-xdist gateway, in place of --jobs. Repeatable."),
    ] = None,
) -> None:
    """Grade an implementation, and write its report.

    Exit status: 0 if all that it offers conforms, 1 if not, 2 if nothing could be graded.
    """
    options.require_clauses(clause or ())
    specs = tuple(dict.fromkeys(options.architecture(name).name for name in spec or ()))
    for each in gateway or ():
        gateways.parse(each)  # before an earlier report is replaced
    own = _own_files(specs, weights, config, tokens)
    expected = known.load(known_failures) if known_failures else known.KnownFailures(failures={})
    plan = Plan(
        target=impl,
        python=python,
        specs=(own.spec,) if own else specs,
        own=own,
        clauses=tuple(clause or ()),
        level=level,
        profile=profile,
        dtype=dtype,
        device=device,
        seed=seed,
        timeout=timeout,
        max_memory_gib=max_memory,
        known_failures=expected.failures | expected.errors,
        known_errors=tuple(expected.errors),
        strict=strict,
        jobs=jobs,
        gateways=tuple(gateway or ()),
    )
    out = out or Path("reports", re.sub(r"[^\w.-]+|^\.*$", "-", Path(impl).name.replace(".py", "")))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # CI cancels a job with this
    grading = Grading(_load(plan, out), out)
    with terminal.progress(len(grading.pending)) as advance:
        report = grading.run(advance)
    terminal.show(report)
    terminal.say(f"Report: {out / 'report.html'} (also .json and .md)")
    if report.exit_status == 2:
        raise CannotGrade(f"nothing was graded: {_why_nothing(report)}")
    raise typer.Exit(report.exit_status if report.complete or report.problems else _INTERRUPTED)


def _own_files(
    specs: tuple[str, ...], weights: Path | None, config: Path | None, tokens: Path | None
) -> OwnFiles | None:
    if weights is None:
        if config or tokens:
            raise CannotGrade("--config and --tokens describe a checkpoint: give it with --weights")
        return None
    if not specs and (stored := stored_fields(weights)):
        specs = (options.architecture(stored["architecture"]).name,)
    if len(specs) != 1:
        raise CannotGrade(f"name the architecture of {weights} with one --spec")
    files = {"weights": weights, "config": config, "tokens": tokens}
    return OwnFiles(spec=specs[0], **{name: str(path) for name, path in files.items() if path})


def _load(plan: Plan, out: Path) -> Adapter:
    try:
        if plan.own:
            own_model.of(plan)  # so that a misfit is found before anything is written
        adapter = Adapter(plan)
        if plan.own and not adapter.implementation.loads_weights:
            adapter.close()
            raise CannotGrade(f"{plan.target} sets LOADS_WEIGHTS = False, so it takes no --weights")
        return adapter
    except CannotGrade as error:
        if (out / "report.json").exists():
            raise CannotGrade(f"{error}\nThe report in {out} is from an earlier run.") from None
        raise


def _why_nothing(report: Report) -> str:
    if chosen := [each for each in report.results if report.concerns(each) and each.scored]:
        return f"no clause got a verdict ({chosen[0].clause}: {chosen[0].message})"
    offered = ", ".join(report.implementation.operations)
    return f"these options select no clause for what the adapter offers ({offered})"
