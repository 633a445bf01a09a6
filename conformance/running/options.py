"""Turns the options of `seqconform grade`, or the same ones from Python, into a run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checkpoints.user_model import read_user_model
from seqconform.conformance.checkpoints.validation import stored_fields
from seqconform.conformance.core.errors import CannotGrade, suggestion
from seqconform.conformance.core.plan import OwnFiles, Plan, matches
from seqconform.conformance.core.results import Dtype, Level, Profile, Report
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.report.store import UNFINISHED, is_superseded, read_report
from seqconform.conformance.running import capacity, gateways
from seqconform.conformance.running import known_failures as known
from seqconform.conformance.running.run import Run
from seqconform.conformance.suites.catalog import Catalog
from seqconform.spec.clause import Frozen


def _as_text(value: Any) -> Any:
    return str(value.absolute()) if isinstance(value, Path) else value


def _as_several(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value or ()


Text = Annotated[str, BeforeValidator(_as_text)]
Several = Annotated[tuple[Text, ...], BeforeValidator(_as_several)]
Positive = Annotated[float, Field(gt=0, lt=1e9)]


class Options(Frozen):
    """Each is the option of that name in docs/reference/commands.md."""

    impl: Text | None = None
    command: Text | None = None
    model: Text | None = None
    trust_remote_code: bool = False
    spec: Several = ()
    clause: Several = ()
    exclude: Several = ()
    last_failed: bool = False
    exit_first: bool = False
    weights: Path | None = None
    config: Path | None = None
    tokens: Path | None = None
    level: Level = "reading"
    profile: Profile = "standard"
    dtype: Dtype = "float32"
    device: str = "cpu"
    python: Text | None = None
    seed: int = 0
    timeout: Positive = Plan.model_fields["timeout"].default
    max_memory: Positive | None = None
    known_failures: Path | None = None
    strict: bool = False
    jobs: int | None = Field(default=None, ge=1, le=256)
    gateway: Several = ()


def require_clauses(specs: Specs, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not any(matches(clause, pattern) for clause in specs.clauses):
            hint = "" if "*" in pattern else specs.hint(pattern)
            raise CannotGrade(
                f"no clause matches {pattern!r}{suggestion(pattern, specs.clauses)}; "
                f"`seqconform clauses` lists them{hint}"
            )


def target_of(impl: str | None, command: str | None, python: str | None) -> dict[str, Any]:
    """The fields of a Plan that say what is graded."""
    if bool(impl) == bool((command or "").strip()):
        raise CannotGrade("give either an adapter, or a program as --command")
    if command and python:
        raise CannotGrade("--python is for an adapter; a --command names its own interpreter")
    return {"target": impl or command, "command": not impl, "python": python}


def plan_of(catalog: Catalog, options: Options, out: Path | None = None) -> Plan:
    """`out` is the report's folder."""
    target = target_of(options.impl, options.command, options.python)
    require_clauses(catalog, (*options.clause, *options.exclude))
    for each in options.gateway:
        gateways.parse(each)  # before an earlier report is replaced
    own = _own_files(catalog, options)
    listed = options.known_failures
    expected = known.load(listed) if listed else known.KnownFailures(failures={})
    same = {"level", "profile", "dtype", "device", "seed", "timeout", "strict"}
    same |= {"model", "trust_remote_code", "exit_first"}
    plan = Plan(
        **target,
        specs=(own.spec,) if own else tuple(dict.fromkeys(catalog.named)),
        folders=catalog.folders,
        own=own,
        clauses=options.clause,
        excluded=options.exclude,
        max_memory_gib=options.max_memory,
        known_failures=expected.failures,
        known_errors=expected.errors,
        gateways=options.gateway,
        **options.model_dump(include=same),
    )
    if options.last_failed:
        plan = plan.model_copy(update={"clauses": _failed_last(catalog, plan, out)})
    jobs = capacity.most_jobs(catalog, plan, options.jobs)
    return plan.model_copy(update={"jobs": jobs, "jobs_chosen": bool(options.jobs)})


def _failed_last(catalog: Catalog, plan: Plan, out: Path | None) -> tuple[str, ...]:
    """The selected clauses that were red in the latest run into `out`, finished or not."""
    if out is None:
        raise CannotGrade("last_failed reads an earlier report, so it needs that report's `out`")
    if not out.is_dir():
        raise CannotGrade(f"--last-failed: there is no report in {out}")
    report = read_report(out / UNFINISHED if is_superseded(out) else out)
    for name in ("seed", "profile", "dtype", "device"):  # on other cases they might pass unmended
        if (then := getattr(report.run, name)) != getattr(plan, name):
            raise CannotGrade(f"--last-failed: the run in {out} had --{name} {then}; give that too")
    red = [catalog.clauses.get(each.clause) for each in report.results if each.red]
    if not (chosen := tuple(each.id for each in red if each and plan.selects(each))):
        raise CannotGrade(f"--last-failed: none of the chosen clauses failed in {out}")
    return chosen


def _own_files(catalog: Catalog, options: Options) -> OwnFiles | None:
    if options.weights is None:
        if options.config or options.tokens:
            raise CannotGrade("--config and --tokens describe a checkpoint: give it with --weights")
        return None
    specs = list(dict.fromkeys(catalog.named))
    if not specs and (stored := stored_fields(options.weights)):
        specs = [catalog.called(stored["architecture"]).name]
    if len(specs) != 1:
        raise CannotGrade(f"name the architecture of {options.weights} with one --spec")
    files = options.model_dump(include={"weights", "config", "tokens"}, mode="json")
    return OwnFiles(spec=specs[0], **files)


def load(catalog: Catalog, plan: Plan) -> Run:
    adapter = Adapter(plan, specs=catalog, user_model=read_user_model(catalog, plan))
    try:
        if plan.own and not adapter.implementation.loads_weights:
            raise CannotGrade(f"{plan.target} sets LOADS_WEIGHTS = False, so it takes no --weights")
        run = Run(adapter, catalog)
        require_selection(plan, run.report())
    except BaseException:
        adapter.close()
        raise
    return run


def require_selection(plan: Plan, report: Report) -> None:
    """Each --spec and each --clause must select something."""
    chosen = [each.clause for each in report.results if report.concerns(each)]
    given = [*(("--spec", x) for x in plan.specs), *(("--clause", x) for x in plan.clauses)]
    idle = [f"{flag} {x}" for flag, x in given if not any(matches(each, x) for each in chosen)]
    if idle or not chosen:
        who = f"{idle[0]} selects" if chosen else "these options select"
        offered = ", ".join(report.implementation.operations)
        raise CannotGrade(
            f"nothing was graded: {who} no clause for what the adapter offers ({offered})"
        )


def require_a_verdict(report: Report) -> None:
    if report.exit_status == 2:
        chosen = [each for each in report.results if report.concerns(each) and each.scored]
        why = f" ({chosen[0].clause}: {chosen[0].message})" if chosen else ""
        raise CannotGrade(f"nothing was graded: no clause on the code got a verdict{why}")
