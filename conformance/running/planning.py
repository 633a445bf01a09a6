"""Turns the options of `seqconform grade`, or the same ones from Python, into a loaded adapter."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checkpoints import user_model
from seqconform.conformance.checkpoints.validation import stored_fields
from seqconform.conformance.checks import plugins
from seqconform.conformance.core.errors import CannotGrade, suggestion
from seqconform.conformance.core.plan import OwnFiles, Plan, matches
from seqconform.conformance.core.results import Dtype, Level, Profile, Report
from seqconform.conformance.core.unknown import why_unknown
from seqconform.conformance.running import gateways
from seqconform.conformance.running import known_failures as known
from seqconform.spec.architecture import all_clauses
from seqconform.spec.clause import Frozen


def _as_text(value: Any) -> Any:
    return str(value.absolute()) if isinstance(value, Path) else value


def _as_several(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value or ()


Text = Annotated[str, BeforeValidator(_as_text)]
Several = Annotated[tuple[Text, ...], BeforeValidator(_as_several)]
Positive = Annotated[float, Field(gt=0, lt=1e9)]


class Options(Frozen):
    """Each is the option of that name in docs/commands.md."""

    impl: Text | None = None
    command: Text | None = None
    spec: Several = ()
    clause: Several = ()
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
    jobs: int = Field(default=1, ge=1, le=256)
    gateway: Several = ()


def require_clauses(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not any(matches(clause, pattern) for clause in all_clauses()):
            raise CannotGrade(
                f"no clause matches {pattern!r}{suggestion(pattern, all_clauses())}; "
                f"`seqconform clauses` lists them{why_unknown(pattern) * ('*' not in pattern)}"
            )


def target_of(impl: str | None, command: str | None, python: str | None) -> dict[str, Any]:
    """The fields of a Plan that say what is graded."""
    if bool(impl) == bool((command or "").strip()):
        raise CannotGrade("give either an adapter, or a program as --command")
    if command and python:
        raise CannotGrade("--python is for an adapter; a --command names its own interpreter")
    return {"target": impl or command, "command": not impl, "python": python}


def plan_of(options: Options) -> Plan:
    target = target_of(options.impl, options.command, options.python)
    plugins.load_installed()
    paths = set(filter(plugins.is_path, options.spec))
    given = {plugins.find(each).name: each for each in options.spec}
    require_clauses(options.clause)
    for each in options.gateway:
        gateways.parse(each)  # before an earlier report is replaced
    own = _own_files(options, list(given))
    listed = options.known_failures
    expected = known.load(listed) if listed else known.KnownFailures(failures={})
    same = {"level", "profile", "dtype", "device", "seed", "timeout", "strict", "jobs"}
    return Plan(
        **target,
        specs=(own.spec,) if own else tuple(given),
        folders={name: each for name, each in given.items() if each in paths},
        own=own,
        clauses=options.clause,
        max_memory_gib=options.max_memory,
        known_failures=expected.failures | expected.errors,
        known_errors=tuple(expected.errors),
        gateways=options.gateway,
        **options.model_dump(include=same),
    )


def _own_files(options: Options, specs: Sequence[str]) -> OwnFiles | None:
    if options.weights is None:
        if options.config or options.tokens:
            raise CannotGrade("--config and --tokens describe a checkpoint: give it with --weights")
        return None
    if not specs and (stored := stored_fields(options.weights)):
        specs = [plugins.by_name(stored["architecture"]).name]
    if len(specs) != 1:
        raise CannotGrade(f"name the architecture of {options.weights} with one --spec")
    files = options.model_dump(include={"weights", "config", "tokens"}, mode="json")
    return OwnFiles(spec=specs[0], **files)


def load(plan: Plan) -> Adapter:
    if plan.own:
        user_model.of(plan)  # so that a misfit is found before anything is written
    adapter = Adapter(plan)
    if plan.own and not adapter.implementation.loads_weights:
        adapter.close()
        raise CannotGrade(f"{plan.target} sets LOADS_WEIGHTS = False, so it takes no --weights")
    return adapter


def require_a_verdict(report: Report) -> None:
    if report.exit_status != 2:
        return
    why = selects_nothing(report.implementation.operations)
    if chosen := [each for each in report.results if report.concerns(each) and each.scored]:
        why = f"no clause got a verdict ({chosen[0].clause}: {chosen[0].message})"
    raise CannotGrade(f"nothing was graded: {why}")


def selects_nothing(offered: Iterable[str]) -> str:
    return f"these options select no clause for what the adapter offers ({', '.join(offered)})"
