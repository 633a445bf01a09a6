"""What share of the mutants do the default vectors alone catch?"""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.commands.vectors import DEFAULT_MEGABYTES
from seqconform.conformance.core.errors import Broke, NotOffered
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Dtype
from seqconform.conformance.numerics import precision
from seqconform.conformance.report.markdown import table
from seqconform.conformance.suites.catalog import Catalog
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.conformance.vectors.example import STEPPED
from seqconform.conformance.vectors.judging import judge, read_vector
from seqconform.conformance.vectors.manifest import Vector, read_manifest
from seqconform.conformance.vectors.writing import make_vectors, write_vectors
from seqconform.spec.maths import under
from seqconform.spec.tensor import Array


class VectorSet(NamedTuple):
    operation: str
    dtype: Dtype
    declarations: str  # as JSON
    root: Path

    @property
    def folder(self) -> Path:
        declared = hashlib.sha256(self.declarations.encode()).hexdigest()[:8]
        return self.root / f"{self.operation}-{self.dtype}-{declared}"


def sets_for(plan: Plan, root: Path) -> list[VectorSet]:
    """Those that the adapter's author would ask for."""
    offer = Adapter(plan, InProcess).implementation.model_dump(mode="json")
    found = []
    for name in offer["operations"]:
        spec = name.partition(".")[0]
        supports = {name: offer["supports"][name]} if name in offer["supports"] else {}
        declared = json.dumps({"supports": supports, "readings": offer["readings"]})
        if name in built_in_suite(spec).equations and spec in (plan.specs or [spec]):
            found.append(VectorSet(name, plan.dtype, declared, root))
    return found


def write(wanted: VectorSet) -> None:
    spec = wanted.operation.partition(".")[0]
    plan = Plan(target=wanted.operation, specs=(spec,), dtype=wanted.dtype)
    made = make_vectors(
        Catalog(), plan, json.loads(wanted.declarations), int(DEFAULT_MEGABYTES * 1e6)
    )
    write_vectors(wanted.folder, *made)


def result_of(adapter: Adapter, tensors: Mapping[str, Array], vector: Vector, name: str) -> Array:
    """What a user's program would save under that name."""
    operation, inputs = adapter.specs.operations[vector.operation], under("inputs.", tensors)
    trial = Trial(adapter, adapter.specs.clauses[vector.clause])
    adapter.release()
    with precision.declared(vector.precision, [operation]):
        try:
            if operation.methods:
                model = trial.model(vector.config or {}, under("weights.", inputs))
                tokens = inputs["tokens"]
                return model.steps(tokens)[0] if name == STEPPED else model.forward(tokens)
            given: dict[str, Any] = {"config": vector.config, **vector.arguments, **inputs}
            arguments = [given.get(x.name, under(f"{x.name}.", inputs)) for x in operation.inputs]
            trial.call(operation, *arguments)
        except NotOffered as declined:
            raise Broke(f"is missing: {declined}") from None
    return trial.last_results[[value.name for value in operation.outputs].index(name)]


def first_failure(task: tuple[Plan, list[VectorSet]]) -> str:
    """The first vector that the adapter does not pass, or "" if there is none."""
    plan, sets = task
    adapter = Adapter(plan, InProcess)
    for folder in (each.folder for each in sets):
        for vector in sorted(read_manifest(folder).cases, key=lambda x: x.sizes.get("T", 0)):
            tensors = read_vector(folder, vector)
            outputs = functools.partial(result_of, adapter, tensors)
            for judged in judge(
                adapter.specs.operations[vector.operation], vector, tensors, outputs
            ):
                if judged.problem:
                    return f"{vector.file}: {judged.problem}"
    return ""


def shares(caught: Mapping[str, bool], specs: Iterable[str]) -> str:
    """`caught` is by the mutant's name, which starts with its spec."""
    counts = Counter((name.partition("_")[0], hit) for name, hit in caught.items())
    rows = [(spec, counts[spec, True], counts[spec, True] + counts[spec, False]) for spec in specs]
    rows.append(("all", sum(caught.values()), len(caught)))
    cells = [
        (spec, f"{hit} of {total}", f"{hit / total:.0%}") for spec, hit, total in rows if total
    ]
    return table(("Spec", "Mutants caught", "Share"), cells)
