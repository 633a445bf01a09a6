"""`PART.neighbours`: what the other rows of a batch hold, NaNs too, does not reach a row."""

import contextlib
from collections.abc import Callable

import numpy as np

from seqconform.conformance.checks.check import Check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.manners import unjudged
from seqconform.conformance.common.part import Inputs, Part, as_tuple
from seqconform.conformance.common.sizes import pinned
from seqconform.conformance.core.errors import NotOffered, OutOfRange
from seqconform.conformance.numerics.precision import stored
from seqconform.conformance.uses.kernel_serving import KnownCall, part_of
from seqconform.conformance.uses.rows import (
    axis_length,
    index_in,
    live_rows,
    places_of,
    pool_of,
    row_axis,
)
from seqconform.conformance.uses.subject import Subject
from seqconform.conformance.worker.wire import leaves
from seqconform.spec.tensor import Array

_ROWS = 3
_FLOATS: dict[str, Callable[[Array], Array | float]] = {
    "zeros": lambda values: 0,
    "values 1,000 times as large": lambda values: 1000 * values,
    "NaNs": lambda values: np.nan,
    "infinities": lambda values: np.copysign(np.inf, values),
}
_COPIES = "copies of it"


def of_a_kernel(subject: Subject) -> Check:
    def holds(trial: Trial, inputs: Inputs) -> None:
        part, axis = part_of(subject, inputs), row_axis(subject.operation)
        count = axis_length(part.operation, inputs, axis)
        if count < 2:
            raise NotOffered("it takes a single row")
        alone = KnownCall(trial, part, stored(inputs))
        live = live_rows(part.operation, inputs)
        for turn, row in enumerate(dict.fromkeys((live[0], live[len(live) // 2], live[-1]))):
            kept = np.arange(count) == row
            for held in (*([_COPIES] if axis == "B" else []), *_FLOATS):
                changed = _with_neighbours(part, alone.inputs, kept, held)
                if turn == 0 and held in (_COPIES, "zeros"):
                    _require_rows_in_the_equation(part, alone, changed, kept)
                when = f"in row {row}, with {held} in the other rows"
                with contextlib.suppress(OutOfRange):
                    _require_unmoved(trial, part, alone, changed, kept, when)

    step, chunked = (pinned(subject.cases, B=_ROWS, T=length) for length in (1, 70))
    padded = [pinned(each, N=6, padding="anywhere") for each in (step, chunked)]  # a pool's pick
    further = [step, *(padded if pool_of(subject.operation) else ())]
    return subject.check(
        holds, chunked, examples=1, simplest=False, uses_equations=False, always=lambda: further
    )


def _with_neighbours(part: Part, inputs: Inputs, kept: Array, held: str) -> Inputs:
    places = places_of(part.operation, inputs, kept)
    others, changed = {axis: ~each for axis, each in places.items()}, dict(inputs)
    for value in part.operation.inputs:
        if (index := index_in(value, others)) and (held == _COPIES or value.kind == "float"):
            array = changed[value.name] = inputs[value.name].copy()
            copied = array[index_in(value, places)]
            array[index] = copied if held == _COPIES else _FLOATS[held](array[index])
    return changed


def _require_rows_in_the_equation(
    part: Part, alone: KnownCall, changed: Inputs, kept: Array
) -> None:
    """A spec may have an operation that mixes its rows, as a batch norm does."""
    places = places_of(part.operation, changed, kept)
    results = zip(leaves(alone.oracle.exact), leaves(part.oracle(changed).exact), strict=True)
    for value, (before, after) in zip(part.operation.outputs, results, strict=True):
        index = index_in(value, places)
        if index and not np.allclose(before[index], after[index], rtol=1e-6, equal_nan=True):
            raise NotOffered("its equation mixes the rows")


def _require_unmoved(
    trial: Trial, part: Part, alone: KnownCall, changed: Inputs, kept: Array, when: str
) -> None:
    found: tuple[Array, ...] = ()
    with unjudged(trial):  # it may refuse such values
        found = as_tuple(part.call(trial, changed))
    places = places_of(part.operation, changed, kept)
    for place, (value, result) in enumerate(zip(part.operation.outputs, found, strict=False)):
        index, axes = index_in(value, places), " ".join(value.shape)
        if index is None or value.name in part.chosen:
            continue
        what, before = f"{when}, {value.name}", alone.results[place][index]
        if value.kind != "float":
            trial.same(what, result[index], before, axes)
        elif np.isfinite(before).all():
            trial.agree(what, result[index], before, alone.oracle.map(leaves)[place][index], axes)
