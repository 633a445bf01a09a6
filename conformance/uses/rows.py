"""Where a kernel's rows lie in its arrays, as the axes of its contract say.

Rows are the axis B. In a pack they are the sequences: an argument of N+1 offsets cuts T into N.
An array that is updated in place may be a pool, whose rows the argument `slots` names.
"""

import numpy as np

from seqconform.conformance.common.part import Inputs
from seqconform.spec.operation import Operation, Value
from seqconform.spec.tensor import Array


def offsets_of(operation: Operation) -> Value | None:
    return next((value for value in operation.inputs if value.is_offsets), None)


def pool_of(operation: Operation) -> Value | None:
    if not any(value.name == "slots" and value.kind == "int" for value in operation.inputs):
        return None
    return next((value for value in operation.inputs if value.in_place), None)


def live_rows(operation: Operation, inputs: Inputs) -> list[int]:
    """All but a pool's padding, whose slots are negative."""
    rows = range(axis_length(operation, inputs, row_axis(operation)))
    return [row for row in rows if not pool_of(operation) or inputs["slots"][row] >= 0]


def row_axis(operation: Operation) -> str:
    offsets = offsets_of(operation)
    return offsets.shape[0].removesuffix("+1") if offsets else "B"


def axis_length(operation: Operation, inputs: Inputs, axis: str) -> int:
    """0 if no argument has that axis."""
    for value in operation.inputs:
        if axis in value.shape:
            return int(inputs[value.name].shape[value.shape.index(axis)])
        if value.shape == (f"{axis}+1",):
            return len(inputs[value.name]) - 1
    return 0


def places_of(operation: Operation, inputs: Inputs, rows: Array) -> dict[str, Array]:
    """From bools for the rows to bools along each axis on which those rows have their values."""
    places = {row_axis(operation): rows}
    if offsets := offsets_of(operation):
        places["T"] = rows.repeat(np.diff(inputs[offsets.name]))
        if pool := pool_of(operation):
            slots = np.arange(len(inputs[pool.name]))
            places.setdefault(pool.shape[0], np.isin(slots, inputs["slots"][rows]))
    return places


def index_in(value: Value, places: dict[str, Array]) -> tuple[slice | Array, ...] | None:
    """The index of those places in an argument or a result, if it has any of their axes."""
    for position, axis in enumerate(value.shape):
        if axis in places:
            return (*(slice(None) for _ in range(position)), places[axis])
    return None


def first_tokens(operation: Operation, inputs: Inputs, length: int) -> Inputs:
    """A smaller call. A pack loses the sequences that begin later."""
    counts = {"T": length}
    if offsets := offsets_of(operation):
        starts = inputs[offsets.name][inputs[offsets.name] < length]
        counts[row_axis(operation)] = len(starts)
        inputs = inputs | {offsets.name: np.append(starts, length)}
    return inputs | {
        value.name: inputs[value.name][tuple(slice(counts.get(axis)) for axis in value.shape)]
        for value in operation.inputs
        if value.shape
    }
