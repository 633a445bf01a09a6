"""Holds a user's outputs to a set of vectors, clause by clause."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from seqconform.conformance.checks.caller import sizes_in
from seqconform.conformance.core.errors import UNUSABLE, Broke, CannotGrade, Violation
from seqconform.conformance.core.files import MIB
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Counterexample, Margin, Result
from seqconform.conformance.numerics import comparator, precision
from seqconform.conformance.report import wording
from seqconform.conformance.suites.results import left_out, result_of, with_its_cause
from seqconform.conformance.vectors import casefile
from seqconform.conformance.vectors.manifest import Manifest, Vector
from seqconform.spec.architecture import Spec
from seqconform.spec.clause import Clause
from seqconform.spec.maths import under
from seqconform.spec.operation import Operation
from seqconform.spec.tensor import Array

Outputs = Callable[[Vector, str], Array]
"""One of a case's results, by its name. It raises Broke if there is none."""

_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4", "BOOL": "?"}
_NARROW = {"float16": "F16", "bfloat16": "BF16"}
_LARGER = 8  # times its vector: an output file may repeat the inputs, and widen them


def read_vector(folder: Path, vector: Vector) -> dict[str, Array]:
    try:
        tensors = safetensors.numpy.load_file(folder / vector.file)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise CannotGrade(f"cannot read the vector {folder / vector.file}: {error}") from None
    for name in vector.limits:
        if f"expected.{name}" not in tensors:
            raise CannotGrade(f"the vector {folder / vector.file} has no tensor expected.{name}")
    return tensors


def from_files(operation: Operation, vectors: Path, outputs: Path) -> Outputs:
    def read(vector: Vector, name: str) -> Array:
        file, most = outputs / vector.file, _LARGER * (vectors / vector.file).stat().st_size + MIB
        try:
            if file.exists() and (not file.is_file() or file.stat().st_size > most):
                raise Broke(f"is not a file of at most {most:,} bytes")
            tensors = dict(safetensors.deserialize(file.read_bytes()))
        except FileNotFoundError:
            raise Broke("is missing") from None
        except OSError as error:
            raise Broke(f"cannot be read: {error.strerror}") from None
        except safetensors.SafetensorError as error:
            raise Broke(f"is truncated, or is no safetensors file ({error})") from None
        if (found := tensors.get(f"outputs.{name}")) is None:
            raise Broke(f"has no tensor outputs.{name}, only: {wording.some(sorted(tensors))}")
        return _as_array(operation, vector, name, found)

    return read


def _as_array(operation: Operation, vector: Vector, name: str, tensor: dict[str, Any]) -> Array:
    wide = any(each.wide for each in operation.outputs if each.name == name)
    floats = ["F32", *([] if wide else filter(None, [_NARROW.get(vector.precision)]))]
    if tensor["dtype"] not in (*floats, "I64", "I32", "BOOL"):
        raise Violation(f"{name} has dtype {tensor['dtype']}; floats must be {' or '.join(floats)}")
    array = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
    return (array.astype(np.uint32) << 16).view(np.float32) if tensor["dtype"] == "BF16" else array


@dataclass(frozen=True)
class Judged:
    vector: Vector
    clause: str
    margin: Margin | None
    problem: Violation | Broke | None
    inputs: Mapping[str, str]  # described, if there is a problem
    values: int


def _require(
    operation: Operation, vector: Vector, name: str, actual: Array, expected: Array
) -> Margin | None:
    values = (each for each in operation.outputs if each.name == name)
    axes = next((" ".join(each.shape) for each in values), "")
    axes = "B T vocab" if "logits" in name else axes
    if expected.dtype.kind != "f" or actual.dtype.kind != "f":
        comparator.require_same_bits(name, actual, expected, axes)
        return None
    limit = vector.limits[name]
    with precision.declared(vector.precision), np.errstate(all="ignore"):
        fixed = comparator.Limited(expected, limit.largest, limit.rms)
        judged = comparator.measure(name, actual, expected, fixed, axes)
    if judged.violation:
        raise judged.violation
    return judged.margin


def judge(
    operation: Operation, vector: Vector, tensors: Mapping[str, Array], outputs: Outputs
) -> Iterator[Judged]:
    """One for each result."""
    inputs = under("inputs.", tensors)
    values = sum(each.size for each in tensors.values())
    for name, limit in vector.limits.items():
        clause = limit.clause or vector.clause
        try:
            margin = _require(
                operation, vector, name, outputs(vector, name), tensors[f"expected.{name}"]
            )
            yield Judged(vector, clause, margin, None, {}, values)
        except (Violation, Broke) as problem:
            weights = {n: x for n, x in inputs.items() if n.startswith("weights.")}
            case = {"config": vector.config, "weights": weights, **vector.arguments}
            case = {n: x for n, x in case.items() if x not in (None, {})}
            case |= {n: x for n, x in inputs.items() if n not in weights}
            described = casefile.describe(case)
            yield Judged(vector, clause, None, problem.with_traceback(None), described, values)


def _result(spec: Spec, clause: Clause, judged: list[Judged], outputs: Path) -> Result:
    bad = {each.vector.file for each in judged if each.problem}
    held = [each for each in judged if each.vector.file not in bad]
    sizes = defaultdict(set)
    for each in held:
        for name, size in (sizes_in(each.vector.config or {}) | each.vector.sizes).items():
            sizes[name].add(size)
    margins = [each.margin for each in held if each.margin]
    details: dict[str, Any] = {
        "cases": len({each.vector.file for each in held}),
        "margins": tuple(sorted(margins, key=lambda margin: margin.used)[-1:]),
        "sizes": {name: sorted(values) for name, values in sizes.items()},
    }
    if not bad:
        return result_of(spec, clause, "pass", **details)
    # A wrong result says more than a file that cannot be read, and a small case more than a large.
    problems = sorted(
        (each for each in judged if each.problem),
        key=lambda each: (isinstance(each.problem, Broke), each.values),
    )
    first, wrong = problems[0], isinstance(problems[0].problem, Violation)
    example = Counterexample(
        inputs=dict(first.inputs),
        difference=getattr(first.problem, "difference", None),
    )
    message = f"{outputs / first.vector.file}{':' if wrong else ''} {first.problem}"
    details["unusable"] = isinstance(first.problem, UNUSABLE)
    if len(bad) > 1:
        message += f" ({len(bad)} of the clause's {len(bad) + details['cases']} files do not pass)"
    example_or_none = example if wrong else None
    return result_of(
        spec,
        clause,
        "fail" if wrong else "error",
        message,
        counterexample=example_or_none,
        **details,
    )


def _unreadable(judged: list[Judged], outputs: Path) -> list[str]:
    """Every such file by name, with those that are alike on one line."""
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for each in judged:
        if each.problem and getattr(each.problem, "difference", None) is None:
            files[str(each.problem)][each.vector.file] = None
    return [f"In {outputs}, {', '.join(names)}: {problem}" for problem, names in files.items()]


def results_of(
    spec: Spec, plan: Plan, manifest: Manifest, vectors: Path, outputs: Path
) -> tuple[list[Result], list[str]]:
    """A result for each clause of the spec, and the files that could not be compared."""
    by_clause: dict[str, list[Judged]] = defaultdict(list)
    for vector in manifest.cases:
        operation, tensors = spec.operation(vector.operation), read_vector(vectors, vector)
        for each in judge(operation, vector, tensors, from_files(operation, vectors, outputs)):
            by_clause[each.clause].append(each)
    results = {}
    for clause in spec.clauses:
        if not plan.selects(clause):
            by_clause.pop(clause.id, None)
            results[clause.id] = left_out(spec, clause)
        elif clause.id in by_clause:
            results[clause.id] = _result(spec, clause, by_clause[clause.id], outputs)
        else:
            results[clause.id] = result_of(
                spec, clause, "not_offered", "these vectors cannot show it"
            )
    judged = [each for listed in by_clause.values() for each in listed]
    return [with_its_cause(spec, each, results) for each in results.values()], _unreadable(
        judged, outputs
    )
