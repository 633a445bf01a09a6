"""Does the suite pass every right implementation?"""

import importlib
import itertools
import random
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypeAlias

from evidence.catalog import entries
from evidence.grading import grade
from evidence.records import Record
from evidence.sound_models import sound_models
from seqconform.conformance.core.plan import BUILT_IN, Plan
from seqconform.conformance.core.results import Dtype, Result
from seqconform.conformance.core.specs import Specs

PACKAGE = "evidence.variants"

Kind: TypeAlias = Literal["kernels", "libraries", "models", "lm"]
RUNS: dict[Kind, int] = {"kernels": 330, "libraries": 100, "models": 30, "lm": 30}


class RightRun(NamedTuple):
    """One operation of one right implementation."""

    name: str
    operation: str
    plan: Plan

    @property
    def kind(self) -> Kind:
        if self.operation == "lm.model":
            return "libraries" if self.plan.model else "lm"
        return "models" if self.operation.endswith(".model") else "kernels"


def right_runs(dtype: Dtype) -> Iterator[RightRun]:
    for name, module in BUILT_IN.items():
        for operation in importlib.import_module(module).OPERATIONS:
            spec = operation.partition(".")[0]
            yield RightRun(f"{spec}_{name}", operation, Plan(target=name, dtype=dtype))
    for name, variant in entries(PACKAGE).items():
        if dtype in variant.dtypes:
            for operation in ["lm.model"] if variant.spec == "lm" else variant.build():
                yield RightRun(name, operation, Plan(target=f"{PACKAGE}:{name}", dtype=dtype))
    for library, models in sound_models(dtype).items():
        for model in models:
            plan = Plan(target=library, model=model, dtype=dtype)
            yield RightRun(f"lm_{library}_{model}", "lm.model", plan)


def drawn_runs(
    kind: Kind, dtypes: list[Dtype], only: str, count: int, first_seed: int
) -> list[RightRun]:
    """Each on a seed of its own. The precisions take turns, and so do the three models."""
    decks: dict[tuple[Dtype, str], list[RightRun]] = {}
    for run in itertools.chain.from_iterable(map(right_runs, dtypes)):
        if run.kind == kind and fnmatchcase(run.name, only):
            deck = run.plan.dtype, run.operation if kind == "models" else ""
            decks.setdefault(deck, []).append(run)
    shuffler = random.Random(first_seed)
    turns = [itertools.cycle(shuffler.sample(each, len(each))) for each in decks.values()]
    runs = map(next, itertools.islice(itertools.cycle(turns), count))
    return [
        run._replace(plan=run.plan.model_copy(update={"seed": seed}))
        for seed, run in enumerate(runs, first_seed)
    ]


def false_alarms(record: Record) -> list[Result]:
    """What would turn a user's run red.

    A variant that is faithful to its document may still list rules of our protocol as broken.
    """
    variant = entries(PACKAGE).get(record.name)
    listed = variant.breaks if variant else ()
    red = (each for each in record.results if each.red)
    return [each for each in red if each.basis != "protocol" or each.clause not in listed]


def grade_right(run: RightRun) -> Record:
    clauses = [x.id for x in Specs().clauses.values() if x.operations[0] == run.operation]
    settings = run.plan.model_dump(include={"seed", "profile", "dtype"})
    results = tuple(grade(run.plan, clauses))
    return Record(name=run.name, operation=run.operation, results=results, **settings)
