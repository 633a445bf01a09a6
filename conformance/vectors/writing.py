"""Chooses the vectors that fit a size, and writes them with their manifest."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checks.caller import Scored
from seqconform.conformance.common.model_equations import ModelEquations
from seqconform.conformance.core.errors import CannotGrade, OutOfRange
from seqconform.conformance.core.files import write_together
from seqconform.conformance.core.ownership import VECTOR_KEY, has_metadata, require_writable
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Dtype
from seqconform.conformance.numerics import comparator, precision
from seqconform.conformance.search.case import judging
from seqconform.conformance.suites.catalog import Catalog
from seqconform.conformance.suites.suite import Suite
from seqconform.conformance.vectors.example import (
    STEPPED,
    Example,
    of_a_model,
    of_a_part,
)
from seqconform.conformance.vectors.manifest import MANIFEST, Limit, Manifest, Vector, read_manifest
from seqconform.conformance.vectors.recording import Candidate, candidates, equations_as_adapter
from seqconform.spec.tensor import Array


def _fairly(suite: Suite, found: Iterable[Candidate]) -> list[Candidate]:
    """In an order that, wherever it is cut, gives each clause about the same space."""

    def cost(candidate: Candidate) -> float:  # a model's weights are there for its tokens' sake
        call = candidate.call
        return candidate.values / (call.tokens.size if isinstance(call, Scored) else 1)

    used: Counter[str] = Counter()
    turns, order = [], [clause.id for clause in suite.spec.clauses]
    for each in sorted(found, key=cost):
        turns.append(((used[each.clause], order.index(each.clause)), each))
        used[each.clause] += each.values
    return [each for _, each in sorted(turns, key=lambda turn: turn[0])]


def _limits(suite: Suite, candidate: Candidate, example: Example) -> dict[str, Limit]:
    """Of the results that zeros would not pass for."""
    limits = {name: example.limit(name) for name in candidate.results if name in example.expected}
    equations = suite.equations[example.operation.name]
    if isinstance(equations, ModelEquations) and (
        clause := equations.step_clause(example.inputs["config"])
    ):
        limits[STEPPED] = example.limit(STEPPED).model_copy(update={"clause": clause})
    return {n: x for n, x in limits.items() if comparator.rms(example.expected[n].exact) > x.rms}


def _in_float16(tensors: dict[str, Array]) -> dict[str, Array]:
    """Those weights that lose nothing by it."""
    weights = {n: x for n, x in tensors.items() if n.startswith("inputs.weights.")}
    narrow = {n: x.astype(np.float16) for n, x in weights.items() if x.dtype == np.float32}
    return tensors | {n: x for n, x in narrow.items() if np.array_equal(x, tensors[n])}


def _files(
    adapter: Adapter, suite: Suite, found: Sequence[Candidate], room: int, value_bytes: int
) -> Iterator[tuple[Vector, bytes]]:
    numbers: Counter[str] = Counter()
    for each in _fairly(suite, found):
        if each.values * value_bytes > room:
            continue
        with judging(adapter, each.clause), contextlib.suppress(OutOfRange):
            call = each.call
            if isinstance(call, Scored) and value_bytes == 2:
                with precision.declared("float16"):
                    call = call._replace(weights=precision.stored(call.weights))
            example = (
                of_a_model(suite, call) if isinstance(call, Scored) else of_a_part(suite, call)
            )
            if example is None or not (limits := _limits(suite, each, example)):
                continue
            file = f"{each.clause}-{numbers[each.clause]:03}.safetensors"
            vector = Vector(file=file, clause=each.clause, **dict(example.call(limits)))
            tensors, entry = example.tensors(limits), vector.model_dump_json(indent=1)
            tensors = _in_float16(tensors) if value_bytes == 2 else tensors
            content = safetensors.numpy.save(tensors, metadata={VECTOR_KEY: entry})
            if (size := len(content) + 2 * len(entry)) <= room:  # the manifest indents it further
                room -= size
                numbers[each.clause] += 1
                yield vector, content


def make_vectors(
    catalog: Catalog, plan: Plan, declarations: dict[str, Any], most_bytes: int
) -> tuple[Manifest, dict[str, bytes]]:
    """Of the operation `plan.target`. Weights too large for any case are drawn for float16."""
    suite = catalog.suite(plan.target)
    if plan.target not in suite.equations:
        raise CannotGrade(
            f"{plan.target} has no vectors: its spec gives no equation whose results are arrays. "
            "Grade it with an adapter or --command"
        )
    adapter = equations_as_adapter(catalog, plan, declarations)
    attempts: list[tuple[Dtype, int]] = [(plan.dtype, 4), ("float16", 2)]
    for dtype, value_bytes in attempts:
        found = list(candidates(adapter, suite, dtype, most_bytes // value_bytes))
        if files := list(_files(adapter, suite, found, most_bytes, value_bytes)):
            declared = adapter.implementation.model_dump(include={"supports", "readings"})
            cases = tuple(sorted((vector for vector, _ in files), key=lambda each: each.file))
            manifest = Manifest(seed=plan.seed, cases=cases, **declared)
            return manifest, {vector.file: content for vector, content in files}
        if not isinstance(suite.equations[plan.target], ModelEquations):
            break
    raise CannotGrade(
        f"no case of {plan.target} with these options is a vector within {most_bytes / 1e6:g} MB"
    )


def earlier_files(folder: Path) -> list[Path]:
    """Those of a set that is to be replaced. Nothing else may be in the folder."""
    present = sorted(folder.glob("*"))
    ours = set()
    if (folder / MANIFEST).is_file():
        ours = {MANIFEST, *(each.file for each in read_manifest(folder).cases)}
    for file in present:
        if file.name not in ours:
            raise CannotGrade(
                f"{folder} holds {file.name}, which is no vector; choose another --out"
            )
        require_writable(file, lambda each: each.name == MANIFEST or has_metadata(each, VECTOR_KEY))
    return present


def write_vectors(folder: Path, manifest: Manifest, files: dict[str, bytes]) -> None:
    """An earlier set stays until all of the new one is on the disk."""
    earlier = earlier_files(folder)
    contents = {**files, MANIFEST: f"{manifest.model_dump_json(indent=1)}\n".encode()}
    write_together({folder / name: content for name, content in contents.items()})
    for file in earlier:
        if file.name not in contents:
            file.unlink()
