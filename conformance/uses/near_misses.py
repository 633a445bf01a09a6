"""Inputs that a careless cache takes for those of the call before.

Each change only moves values about, or repeats a smaller one, so the inputs stay within their
contract whatever it is. A swap also keeps every sum, norm and extreme.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from seqconform.conformance.common.drawing import Rng
from seqconform.conformance.common.part import Inputs
from seqconform.conformance.numerics.precision import is_float_array
from seqconform.conformance.uses.rows import row_axis
from seqconform.spec.operation import Operation, Value
from seqconform.spec.tensor import Array

Changes = Iterator[tuple[str, Callable[[Array], Array]]]
_TENSORS = 2  # of a dict of weights, so many are changed


def near_misses(operation: Operation, inputs: Inputs, rng: Rng) -> Iterator[tuple[str, Inputs]]:
    """Each differs from the one before it in one argument, in the way that its text says."""
    for value in operation.inputs:
        if value.kind == "arrays":
            names = [name for name, each in inputs[value.name].items() if _varies(each)]
            for name in rng.permutation(names)[:_TENSORS].tolist():
                tensors, old = inputs[value.name], inputs[value.name][name]
                new = _swapped(0, (len(old) - 1) // 2, old)
                tied = {each: new for each in tensors if np.array_equal(tensors[each], old)}
                inputs = inputs | {value.name: tensors | tied}
                yield f"two rows of {name} being swapped", inputs
        elif value.shape:
            for says, change in _changes(value, inputs[value.name], row_axis(operation), rng):
                if not np.array_equal(changed := change(inputs[value.name]), inputs[value.name]):
                    inputs = inputs | {value.name: changed}
                    yield says, inputs


def _varies(array: Array) -> bool:
    return is_float_array(array) and array.ndim > 0 and len(array) > 1 and np.ptp(array) > 0


def _changes(value: Value, array: Array, rows: str, rng: Rng) -> Changes:
    name = value.name
    if value.is_offsets:
        yield "the order of the sequences' lengths", lambda offsets: offsets[-1] - offsets[::-1]
        yield "one boundary between sequences", _with_a_boundary_moved
        return
    if rows in value.shape:
        yield f"the order of the rows of {name}", partial(np.flip, axis=value.shape.index(rows))
    along = [axis for axis, length in enumerate(array.shape) if length > 1]
    if "T" in value.shape and value.shape.index("T") in along:
        along = [value.shape.index("T")]
    elif value.kind != "float":
        return
    for axis in along[:1]:
        last, label = array.shape[axis] - 1, value.shape[axis]
        is_clock = value.kind != "float" and (np.diff(array.astype(int), axis=axis) >= 0).all()
        floats = value.kind == "float"
        for at in () if is_clock else {last // 2} if floats else {0, last // 2, last - 1}:
            says = f"{name} at {label}={at} and {at + 1} being swapped"
            yield says, partial(_swapped, axis, at)
        for at in dict.fromkeys((0, last // 3, last)) if floats else ():
            yield f"one value of {name}, at {label}={at}", partial(_one_value, axis, at, rng)


def _swapped(axis: int, at: int, array: Array) -> Array:
    order = np.arange(array.shape[axis])
    order[at : at + 2] = at + 1, at
    return np.take(array, order, axis)


def _one_value(axis: int, at: int, rng: Rng, array: Array) -> Array:
    """Any of those at that place becomes the smallest that its line along the axis has."""
    changed = array.copy()
    lines = np.moveaxis(changed[None], axis + 1, -1)
    if len(larger := np.argwhere(abs(lines[..., at]) > abs(lines).min(axis=-1))):
        line = lines[tuple(rng.choice(larger))]
        line[at] = line[abs(line).argmin()]
    return changed


def _with_a_boundary_moved(offsets: Array) -> Array:
    """The longest sequence gives a token to a neighbour."""
    lengths = np.diff(offsets)
    longest = int(lengths.argmax())
    if lengths[longest] > 1:
        lengths[longest] -= 1
        lengths[longest - 1 if longest else min(1, len(lengths) - 1)] += 1
    return np.append(0, lengths.cumsum())
