"""The one place where numbers are judged. docs/reference/tolerances.md explains the rule."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqconform.conformance.core.errors import Inexact, Misfit, NotFinite, Violation
from seqconform.conformance.core.results import Difference, Margin, Sample
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.spec.tensor import Array

_MEASURES = ("largest", "RMS")
_SAMPLES = 6  # one rounding of the oracle can by luck miss what a case is sensitive to
COMFORTABLE = 1 / 2  # an error within this share of its limit needs no further sample
_SUM = 16  # a sum of 256 terms that each underflow errs √256 times as much as one of them
_POSITION_AXIS = "T"
_HUGE = 1e30  # stands in for an infinite error, which JSON cannot hold
_HOPELESS = 50  # limits: in haste, an error this large needs no further sample
_NEARBY = (4, 8)  # tokens or rows, and values of each


class Judgement(NamedTuple):
    margin: Margin
    violation: Violation | None
    swamped: bool = False  # whether the limit is so wide that all zeros would have passed


class Limited(NamedTuple):
    """In an oracle's place: its result and its `limits`, worked out earlier."""

    exact: Array
    largest: float
    rms: float


def rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64)))) if array.size else 0.0


def _sizes(array: Array) -> Array:
    """One per name in `_MEASURES`."""
    return np.array([np.abs(array).max(initial=0.0), rms(array)])


def _oracle_errors(oracle: Oracle | Limited, hasty: bool = False) -> Iterator[Array]:
    """What the oracle errs at the declared precision. Each sample can only raise it."""
    declared = precision.current()
    if isinstance(oracle, Limited):
        yield np.maximum([oracle.largest, oracle.rms], np.finfo(float).tiny) / declared.multiple
        return
    errors = np.maximum(declared.least_error * _sizes(oracle.exact), _SUM * declared.underflow)
    yield errors
    for sample in range(0, _SAMPLES, 2 if hasty else 1):
        errors = np.fmax(errors, _sizes(oracle.rounded(sample) - oracle.exact))
        yield errors


def limits(oracle: Oracle) -> list[float]:
    """The largest error that the rule allows in any one of the oracle's values, and in RMS."""
    *_, errors = _oracle_errors(oracle)
    return (precision.current().multiple * errors).tolist()


def limit(oracle: Oracle) -> float:
    return limits(oracle)[0]


def measure(
    what: str,
    actual: Array,
    expected: Array,
    oracle: Oracle | Limited,
    axes: str = "",
    stated: float | None = None,
    hasty: bool = False,
) -> Judgement:
    """Hold the largest error and the RMS error to a multiple of the oracle's own.

    To try out causes of a failure, a `hasty` comparison judges sooner and more strictly. It leaves
    out the samples that `also_as` takes from other forms, which a departure does not alter.
    """
    _require_same_shape(what, actual, expected)
    declared = precision.current()
    errors = np.abs(actual.astype(np.float64) - expected)
    errors = np.where(np.isfinite(errors), errors, np.inf)
    found = _sizes(errors)
    if stated is not None and declared.name == "float32":
        error = min(found[0], _HUGE)
        margin = Margin(limit="stated", error=error, allowed=stated, unit="absolute")
        allowed, swamped = stated, False
        problem = f"is off by {error:.3g}, where the document allows {stated:g}"
    else:
        # Equal results need no oracle, and it is the dear part.
        for own in _oracle_errors(oracle, hasty) if found.any() else [np.ones(2)]:
            ratios = np.minimum(found / own, _HUGE)
            used = ratios.max() / declared.multiple
            if used <= COMFORTABLE or (hasty and used > _HOPELESS):
                break
        worst = 0 if ratios[0] > declared.multiple else int(ratios.argmax())
        margin = Margin(
            limit=_MEASURES[worst], error=ratios[worst], allowed=declared.multiple, unit="oracle"
        )
        allowed = declared.multiple * own[worst]
        swamped = bool(found.any()) and 0 < rms(oracle.exact) <= declared.multiple * own[1]
        in_rms = " in RMS" if worst else ""
        problem = (
            f"is off by {found[worst]:.3g}{in_rms}, where {declared.name} rounding allows "
            f"{allowed:.2g}"
        )
    if margin.error <= margin.allowed:
        return Judgement(margin, None, bool(swamped))
    difference = _locate(what, actual, expected, np.minimum(errors / allowed, _HUGE), axes)
    if np.isinf(found[0]):
        return Judgement(margin, NotFinite(f"{what} holds a NaN or an infinity", difference))
    if stated is None and not (expected.any() or oracle.exact.any()):
        problem = f"should be zero, but reaches {found[0]:.3g}"
    return Judgement(margin, Inexact(f"{what} {problem}", difference))


def require_same_bits(what: str, actual: Array, expected: Array, axes: str = "") -> None:
    """Floats are compared as float32 bit patterns, so −0.0 differs from 0.0. NaN always fails."""
    _require_same_shape(what, actual, expected)
    if (actual.dtype.kind == "f") != (expected.dtype.kind == "f"):
        raise Misfit(f"{what} has dtype {actual.dtype}, not {expected.dtype}")
    if expected.dtype.kind == "f":
        bits = [array.astype(np.float32).view(np.uint32) for array in (actual, expected)]
        wrong = (bits[0] != bits[1]) | ~np.isfinite(actual)
    else:
        wrong = actual != expected
    if wrong.any():
        difference = _locate(what, actual, expected, 2.0 * wrong, axes)
        if not np.isfinite(actual).all():
            raise NotFinite(f"{what} holds a NaN or an infinity", difference)
        raise Violation(f"{what} is not identical", difference)


def _require_same_shape(what: str, actual: Array, expected: Array) -> None:
    if actual.shape != expected.shape:
        raise Misfit(f"{what} has shape {list(actual.shape)}, not {list(expected.shape)}")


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
    labels = [f"{name}=" if name.isidentifier() else "" for name in names] or [""] * actual.ndim

    def sample(at: tuple[int, ...]) -> Sample:
        where = ", ".join(f"{label}{i}" for label, i in zip(labels, at, strict=True))
        numbers = {"expected": f"{expected[at]:.9g}", "actual": f"{actual[at]:.9g}"}
        return Sample(where=f"[{where}]", wrong=bool(excess[at] > 1), **numbers)

    gaps = np.nan_to_num(np.abs(actual.astype(np.float64) - expected), nan=np.inf)
    largest = np.unravel_index(np.where(excess > 1, gaps, -1).argmax(), actual.shape)
    row_axis = names.index(_POSITION_AXIS) if _POSITION_AXIS in names[:-1] else actual.ndim - 2
    return Difference(
        what=what,
        **sample(index).model_dump(exclude={"wrong"}),
        wrong_values=len(wrong),
        total_values=actual.size,
        error_by_position=tuple(float(f"{each:.3g}") for each in by_position),
        largest=sample(tuple(map(int, largest))),
        nearby={
            f"{labels[row_axis] or 'row '}{row[0][row_axis]}" if row_axis >= 0 else "": tuple(
                map(sample, row)
            )
            for row in _around(index, actual.shape, row_axis)
        },
    )


def _around(
    index: tuple[int, ...], shape: tuple[int, ...], row_axis: int
) -> Iterator[list[tuple[int, ...]]]:
    """A few rows of indices about `index`, each along the last axis."""

    def span(axis: int, most: int) -> range:
        start = max(0, min(index[axis] - 1, shape[axis] - most))
        return range(start, min(start + most, shape[axis]))

    if shape:
        for row in span(row_axis, _NEARBY[0]) if row_axis >= 0 else [0]:
            leading = [row if axis == row_axis else i for axis, i in enumerate(index[:-1])]
            yield [(*leading, last) for last in span(-1, _NEARBY[1])]
