"""Runs NumPy code as a machine of lower precision would, by rounding after every operation."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from seqconform.conformance.numerics.precision import (
    PRECISIONS,
    Precision,
    is_float_array,
    round_in_place,
)
from seqconform.conformance.worker.wire import map_leaves
from seqconform.spec import evaluation
from seqconform.spec.tensor import Array

_FLOAT32 = PRECISIONS["float32"]


class _Machine:
    """Sample 0 rounds to nearest. Each other sample moves the grid at random for every operation.

    That gives independent errors of the same size, as a program in another order would make.
    """

    def __init__(self, precision: Precision, sample: int) -> None:
        self.precision, self.sample = precision, sample
        self._random = random.Random(sample) if sample else None

    def rounded(self, values: Array, bits: int) -> Array:
        """In place. An imaginary part is a derivative, and is rounded by itself."""
        for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
            if self._random:
                shift = 1 + self._random.random()
                part *= shift
                round_in_place(part, bits, ties_to_even=False)  # on a moved grid there are none
                part /= shift
            else:
                round_in_place(part, bits)
        return values

    def to_float32(self, values: Array) -> Array:
        return self.rounded(values, _FLOAT32.bits)

    def result(self, values: Array) -> Array:
        if self.precision.underflow > _FLOAT32.underflow:
            # Adding this, and taking it off again, rounds to the spacing of the subnormals. What
            # would vanish is kept: right code holds such a value, an epsilon, in a wider type.
            coarse = 3 * 2.0**52 * self.precision.underflow
            spaced = (values.real + coarse) - coarse
            np.copyto(values.real, spaced, where=spaced != 0)
        return self.rounded(values, self.precision.bits).view(_Rounded)

    def operand(self, values: Array) -> Array:
        """A copy for a product of narrow operands. In float16, small ones lose bits or vanish."""
        narrow = self.rounded(1.0 * values, self.precision.operand_bits)
        if self.precision.operand_underflow > _FLOAT32.underflow:
            shift = 1 + self._random.random() / 2 if self._random else 1
            spacing = 2 * self.precision.operand_underflow * shift
            subnormal = np.abs(narrow.real) < spacing * 2 ** (self.precision.operand_bits - 1)
            np.copyto(narrow.real, np.round(narrow.real / spacing) * spacing, where=subnormal)
        return narrow

    def product(self, multiply: Callable[..., Array], operands: list[Array]) -> Array:
        """Hardware sums a product's terms in float32 at every precision, so this does too."""
        if self.precision.operand_bits < self.precision.bits:
            operands = [self.operand(each) for each in operands]
        real = all(each.dtype.kind != "c" for each in operands)
        narrow, wide = (np.float32, np.float64) if real else (np.complex64, np.complex128)
        return self.result(np.asarray(multiply(*(each.astype(narrow) for each in operands)), wide))


def _machine() -> _Machine:
    machine = evaluation.current().rounding
    assert isinstance(machine, _Machine), "a rounding array has outlived its run"
    return machine


class _Rounded(np.ndarray):
    """Float64 or complex128 storage. Whatever is computed from it is rounded, and of this class."""

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any
    ) -> Any:
        plain = [_plain(each) for each in inputs]
        if ufunc is np.matmul:
            result = _machine().product(np.matmul, plain)
        else:
            result = np.asarray(getattr(ufunc, method)(*plain, **options))
            if result.dtype.kind in "fc":
                result = _machine().result(result)
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.einsum:
            subscripts, *operands = map(_plain, arguments)
            return _machine().product(lambda *each: np.einsum(subscripts, *each), operands)
        # np.concatenate, np.where and their like would return plain arrays.
        result = super().__array_function__(function, types, arguments, options)
        is_inexact = type(result) is np.ndarray and result.dtype.kind in "fc"
        return result.view(_Rounded) if is_inexact else result


def _plain(leaf: Any) -> Any:
    return leaf.view(np.ndarray) if isinstance(leaf, _Rounded) else leaf


def is_on() -> bool:
    return evaluation.current().rounding is not None


def also_as(
    equation: Callable[..., Any],
    *rearranged: Callable[..., Any],
    quick: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """`equation`, whose every other rounded sample is taken from these equal forms in turn.

    Right code may rearrange an equation into terms that cancel, and then rounds as that form does.
    `quick` is a faster form for the float64 result, where no departure changes the equation.
    """

    def either(*arguments: Any) -> Any:
        machine = evaluation.current().rounding
        if quick and not machine and not any(evaluation.current().replacements):
            return quick(*arguments)
        if machine and machine.sample % 2:
            return rearranged[machine.sample // 2 % len(rearranged)](*arguments)
        return equation(*arguments)

    return either


def run_rounded(
    equation: Callable[..., Any], arguments: Any, precision: Precision, sample: int
) -> Any:
    """`equation(*arguments)`, whose float arrays are float64, as computed at `precision`."""
    with evaluation.within(rounding=_Machine(precision, sample)):
        given = map_leaves(lambda x: x.view(_Rounded) if is_float_array(x) else x, arguments)
        return map_leaves(_plain, equation(*given))
