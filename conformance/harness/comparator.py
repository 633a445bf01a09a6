"""The one place where numbers are judged."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from conformance.harness.outcomes import Violation
from conformance.report.model import Difference, Dtype, Margin
from spec.tensor import Array

EPSILON: dict[Dtype, float] = {"float32": 2.0**-23, "bfloat16": 2.0**-7}
_POSITION_AXIS = "T"
_LARGEST = 1e30  # stands in for an infinite error, which JSON cannot hold


@dataclass(frozen=True)
class Limit:
    """The largest error allowed, over the RMS of the expected values, in the dtype's epsilons."""

    name: str
    float32: float
    bfloat16: float | None = None


@dataclass(frozen=True)
class Bound:
    """An absolute bound that a document states."""

    name: str
    absolute: float


def rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64)))) if array.size else 0.0


def measure(
    what: str,
    actual: Array,
    expected: Array,
    limit: Limit | Bound,
    dtype: Dtype,
    axes: str = "",
    floor: float = 0.0,
) -> tuple[Margin, Violation | None]:
    """Compare against a limit. `floor` is the least size that the error is relative to."""
    _require_same_shape(what, actual, expected)
    unit: float | Array
    if isinstance(limit, Bound):
        unit, allowed = 1.0, limit.absolute
    else:
        allowed = getattr(limit, dtype)
        # Below the smallest normal float32, rounding is absolute and flushing to zero is honest.
        size: float | Array = max(rms(expected), floor)
        if dtype == "bfloat16":  # so coarse that a large value's own rounding would fill the limit
            size = np.maximum(size, np.abs(expected))
        unit = np.maximum(size * EPSILON[dtype], 2.0**-126)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(actual.astype(np.float64) - expected) / unit
    errors = np.where(errors < _LARGEST, errors, _LARGEST)  # NaN too
    margin = Margin(
        limit=limit.name,
        error=float(errors.max(initial=0.0)),
        allowed=allowed,
        unit="absolute" if isinstance(limit, Bound) else "eps",
    )
    if margin.error <= allowed:
        return margin, None
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        message = f"{what} holds a NaN or an infinity"
    elif isinstance(limit, Bound):
        message = f"{what} is off by {margin.error:.3g}; the limit is {allowed:g}"
    elif not expected.any() and not floor:
        message = f"{what} should be zero, but reaches {np.abs(actual).max():.3g}"
    else:
        amount = f"{margin.error:,.0f}" if margin.error < 1e9 else f"{margin.error:.1e}"
        message = f"{what} is off by {amount} {dtype} epsilons; the limit is {allowed:,g}"
    return margin, Violation(message, _locate(what, actual, expected, errors / allowed, axes))


def require_same_bits(what: str, actual: Array, expected: Array, axes: str = "") -> None:
    """Floats are compared as float32 bit patterns, so −0.0 differs from 0.0. NaN always fails."""
    _require_same_shape(what, actual, expected)
    if (actual.dtype.kind == "f") != (expected.dtype.kind == "f"):
        raise Violation(f"{what} has dtype {actual.dtype}, not {expected.dtype}")
    if expected.dtype.kind == "f":
        bits = [array.astype(np.float32).view(np.uint32) for array in (actual, expected)]
        wrong = (bits[0] != bits[1]) | ~np.isfinite(actual)
    else:
        wrong = actual != expected
    if wrong.any():
        problem = "is not identical" if np.isfinite(actual).all() else "holds a NaN or an infinity"
        raise Violation(f"{what} {problem}", _locate(what, actual, expected, 2.0 * wrong, axes))


def _require_same_shape(what: str, actual: Array, expected: Array) -> None:
    if actual.shape != expected.shape:
        raise Violation(f"{what} has shape {list(actual.shape)}, not {list(expected.shape)}")


def _locate(what: str, actual: Array, expected: Array, excess: Array, axes: str) -> Difference:
    """`excess` is error over limit. "First" means the earliest token, if there is a token axis."""
    names = axes.split() if len(axes.split()) == actual.ndim else []
    wrong = np.argwhere(excess > 1)
    first, by_position = wrong[0], []
    if _POSITION_AXIS in names:
        axis = names.index(_POSITION_AXIS)
        first = wrong[np.argmin(wrong[:, axis])]
        by_position = np.moveaxis(excess, axis, 0).reshape(excess.shape[axis], -1).max(1).tolist()
    index = tuple(int(each) for each in first)
    # An axis of fixed size has that size for a name.
    labels = [
        f"{n}={i}" if n.isidentifier() else str(i)
        for n, i in zip_longest(names, index, fillvalue="")
    ]
    return Difference(
        what=what,
        where=f"[{', '.join(labels)}]",
        expected=f"{expected[index]:.9g}",
        actual=f"{actual[index]:.9g}",
        wrong_values=len(wrong),
        total_values=actual.size,
        error_by_position=tuple(float(f"{each:.3g}") for each in by_position),
    )
