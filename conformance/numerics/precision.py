"""The precisions that a run may declare, and what their dtypes can hold."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqconform.conformance.core import scope
from seqconform.conformance.core.errors import OutOfRange
from seqconform.conformance.core.results import Dtype
from seqconform.spec.operation import Operation
from seqconform.spec.tensor import Array


@dataclass(frozen=True)
class Precision:
    name: Dtype
    bits: int  # of a stored value's significand, with the leading one
    operand_bits: int  # the same, of a matrix product's operands
    # No oracle is taken to err by less than this share of its result. A lucky one would otherwise
    # leave no room for a library's exp, or for a sum in another order.
    least_error: float
    multiple: float = 8  # an implementation may err by this many times what the oracle errs
    underflow: float = 2.0**-126  # the absolute error of a value that is too small for the dtype
    operand_underflow: float = 2.0**-126  # the same, of an operand that is narrower than the rest
    largest: float = 2.0**127
    magnitudes: tuple[float, float] = (0.0, math.inf)  # the scales at which to draw arrays


PRECISIONS: dict[Dtype, Precision] = {
    "float32": Precision("float32", 24, 24, 2.0**-20, multiple=20),
    "tf32": Precision("tf32", 24, 11, 2.0**-10),
    # Values at these magnitudes still have normal, finite squares.
    "float16": Precision(
        "float16", 11, 11, 2.0**-10, underflow=2.0**-25, largest=65504, magnitudes=(2**-7, 2**4)
    ),
    "bfloat16": Precision("bfloat16", 8, 8, 2.0**-7),
}


def current() -> Precision:
    return PRECISIONS[scope.current().dtype]


def declared(
    dtype: Dtype, operations: Iterable[Operation] = ()
) -> contextlib.AbstractContextManager[None]:
    """Within this, cases of `operations` are drawn for `dtype` and judged at it."""
    wide = frozenset(value.name for each in operations for value in each.inputs if value.wide)
    return scope.within(dtype=dtype, wide=wide)


def within_range(scale: float) -> float:
    """The scale nearest to this one at which the dtype can compute. Zero stays zero."""
    least, greatest = current().magnitudes
    return scale and math.copysign(min(max(abs(scale), least), greatest), scale)


def resolution() -> float:
    """The most that rounding to the run's dtype changes a value, as a share of it."""
    return 2.0 ** -current().bits


def is_float_array(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"


def round_in_place(values: Array, bits: int, ties_to_even: bool = True) -> None:
    """To the nearest significand of `bits` bits. The exponent has no limit."""
    dropped = np.finfo(values.dtype).nmant + 1 - bits
    pattern = values.view(f"i{values.itemsize}")
    if ties_to_even:
        pattern += (pattern >> dropped) & 1
    pattern += 2 ** (dropped - 1) - 1
    pattern &= -(2**dropped)


def stored(tree: Any) -> Any:
    """Each float array as float32, with the values that the adapter's tensor will hold.

    An array is known to be a wide one by its name in a dict.
    """

    def within(node: Any, name: str = "") -> Any:
        if isinstance(node, dict):
            return {key: within(value, key) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [within(value) for value in node]
        held_at = PRECISIONS["float32"] if name in scope.current().wide else current()
        return _stored(node, held_at) if is_float_array(node) else node

    return within(tree)


def _stored(array: Array, precision: Precision) -> Array:
    if precision.name == "float16":
        narrow = array.astype(np.float16).astype(np.float32)
        if np.isinf(narrow).any() and np.isfinite(array).all():
            raise OutOfRange("an input is too large for float16")
        return narrow
    narrow = array.astype(np.float32, copy=precision.name == "bfloat16")
    if precision.name == "bfloat16":
        round_in_place(narrow, precision.bits)
    return narrow
