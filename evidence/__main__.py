"""python -m evidence mutants | variants | vectors | limits"""

import random
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from evidence import catch_rate as hunting
from evidence import limits as measuring
from evidence import records as keeping
from evidence.catalog import entries
from evidence.false_alarms import RUNS, drawn_runs, false_alarms, grade_right
from evidence.grading import in_parallel, start_job
from evidence.vectors import first_failure, sets_for, shares, write
from seqconform.conformance.core.files import write_atomically
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Dtype, Profile
from seqconform.conformance.numerics.precision import PRECISIONS

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Only = Annotated[str, typer.Option(help="A glob of names, such as 'prizma_*'.")]
Seeds = Annotated[int, typer.Option(min=1, help="How many seeds.")]
Jobs = Annotated[int, typer.Option(min=1)]
Resume = Annotated[bool, typer.Option(help="Keep the runs that the same command has recorded.")]

_SEEDS_FOR_A_KIND = 10_000


def _finish(problems: list[str], success: str) -> None:
    print("\n".join(problems) or success)
    raise typer.Exit(1 if problems else 0)


@app.command()
def mutants(
    only: Only = "*",
    seeds: Seeds = 1,
    first_seed: int = 0,
    full: Annotated[
        bool, typer.Option(help="Fill the matrix: every clause on every mutant.")
    ] = False,
    slow: Annotated[bool, typer.Option(help="Include those that are slow to reach.")] = True,
    dtype: Dtype = "float32",
    sample: Annotated[int | None, typer.Option(min=1, help="Only so many, at random.")] = None,
    resume: Resume = False,
    jobs: Jobs = 1,
    out: Path = Path("reports/mutants"),
) -> None:
    """Fail if a mutant survives, or (with no --only) if no mutant fails some clause.

    Any precision but float32 hides some faults, so there it only lists them.
    """
    names = [name for name in hunting.runnable(dtype) if fnmatchcase(name, only)]
    names = [name for name in names if slow or not entries(hunting.PACKAGE)[name].slow]
    if not names:
        raise typer.BadParameter(f"no mutant matches {only!r}")
    if sample:
        names = random.Random(first_seed).sample(names, min(sample, len(names)))
    tasks = {
        (name, seed): hunting.Hunt(name, seed, full, dtype)
        for seed in range(first_seed, first_seed + seeds)
        for name in names
    }
    records, problems = [], []
    for record in keeping.kept(hunting.hunt, tasks, jobs, out / f"{dtype}.jsonl", resume):
        records.append(record)
        caught = [each.clause for each in record.results if hunting.catches(record.name, each)]
        missed = [
            each for each in entries(hunting.PACKAGE)[record.name].breaks if each not in caught
        ]
        if not hunting.is_caught(record):
            problems.append(f"SURVIVED: {record.name} on seed {record.seed}")
        seconds, note = record.seconds, f"; not by {', '.join(missed)}" if missed else ""
        print(
            f"{record.name}, seed {record.seed}, {seconds:.1f} s: caught by {len(caught)}{note}",
            flush=True,
        )
    if dtype != "float32":
        print(*problems, f"Caught in {len(tasks) - len(problems)} of {len(tasks)} runs.", sep="\n")
        return
    write_atomically(out / "matrix.csv", hunting.matrix(records))
    write_atomically(out / "README.md", hunting.summary(records))
    if not sample and only in ("*", *(f"{name.partition('_')[0]}_*" for name in names)):
        idle = [clause for clause, failing in hunting.failed_by(records).items() if not failing]
        problems += [f"NO MUTANT FAILS: {clause}" for clause in idle]
    _finish(problems, f"All {len(names)} mutants were caught on each seed. The matrix is in {out}.")


@app.command()
def variants(
    kind: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(RUNS)}.")] = None,
    only: Only = "*",
    runs: Annotated[int | None, typer.Option(min=1, help="How many of each kind.")] = None,
    first_seed: int = 0,
    profile: Profile = "standard",
    dtype: Annotated[Dtype | None, typer.Option(help="One precision, in place of all.")] = None,
    clause: Annotated[list[str] | None, typer.Option(help="As for seqconform grade.")] = None,
    resume: Resume = False,
    jobs: Jobs = 1,
    out: Path = Path("reports/variants"),
) -> None:
    """Fail if a right implementation fails: a variant, SPEC_reference, SPEC_compiled or a library.

    A run grades one operation at one precision, and no two runs share a seed.
    """
    if unknown := set(kind or ()) - set(RUNS):
        raise typer.BadParameter(f"there is no kind {min(unknown)!r}")
    options = {"profile": profile, "clauses": tuple(clause or ())}
    dtypes, problems, count = [dtype] if dtype else list(PRECISIONS), [], 0
    for place, (each, usual) in enumerate(RUNS.items()):
        if kind and each not in kind:
            continue
        start = first_seed + place * _SEEDS_FOR_A_KIND
        tasks = {
            (run.name, run.plan.seed): run._replace(plan=run.plan.model_copy(update=options))
            for run in drawn_runs(each, dtypes, only, runs or usual, start)
        }
        file = out / f"{each}-{profile}-{dtype or 'all'}-from-{first_seed}.jsonl"
        for record in keeping.kept(grade_right, tasks, jobs, file, resume):
            run = f"{record.name}, {record.operation}, {record.dtype}, seed {record.seed}"
            alarms = [f"FALSE ALARM: {run}: {x.clause}: {x.message}" for x in false_alarms(record)]
            problems += alarms if record.results else [f"NOTHING GRADED: {run}"]
            count += 1
            failing = f"{len(alarms)} of {len(record.results)} clauses fail"
            print(f"{run}, {record.seconds:.1f} s: {failing}", flush=True)
    if not count:
        raise typer.BadParameter(f"no right implementation matches {only!r}")
    _finish(problems, f"No false alarm in {count} runs.")


@app.command()
def vectors(only: Only = "*", jobs: Jobs = 1) -> None:
    """Print the share of the mutants that vectors catch. Fail if they fail `reference`."""
    names = [name for name in entries(hunting.PACKAGE) if fnmatchcase(name, only)]
    names = [name for name in names if not name.startswith("lm_")]  # it has no equations to record
    if not names:
        raise typer.BadParameter(f"no mutant matches {only!r}")
    specs = tuple(dict.fromkeys(name.partition("_")[0] for name in names))
    plans = {f"{spec}_reference": Plan(target="reference", specs=(spec,)) for spec in specs}
    plans |= {name: hunting.plan_of(name, 0, "float32") for name in names}
    with tempfile.TemporaryDirectory() as scratch:
        tasks = [(plan, sets_for(plan, Path(scratch))) for plan in plans.values()]
        list(in_parallel(write, dict.fromkeys(each for _, sets in tasks for each in sets), jobs))
        failures = {}
        for name, failure in zip(plans, in_parallel(first_failure, tasks, jobs), strict=True):
            print(f"{name}: {failure or 'passes'}", flush=True)
            failures[name] = failure
    table = shares({name: bool(failures.pop(name)) for name in names}, specs)
    _finish([f"FALSE ALARM: {name}: {why}" for name, why in failures.items() if why], table)


@app.command()
def limits(reports: Path = Path("reports")) -> None:
    """Print each precision's catch rate and margin, from what mutants and variants recorded."""
    right, wrong = (
        keeping.read(reports.glob(f"{each}/*.jsonl")) for each in ("variants", "mutants")
    )
    if not right or not wrong:
        raise typer.BadParameter(f"{reports} lacks records: run `mutants` and `variants` first")
    with tempfile.TemporaryDirectory() as scratch:
        start_job(scratch)
        print(measuring.rooms(right, wrong))


if __name__ == "__main__":
    app()
