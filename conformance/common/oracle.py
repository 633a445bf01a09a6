"""Holds an operation's results to those of its equations."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.harness.comparator import EPSILON, Limit
from conformance.harness.trial import Trial
from conformance.harness.worker.wire import map_leaves
from spec.operation import Operation
from spec.tensor import Array

# In a well-conditioned case, rounding the inputs moves the worst result by a few epsilons of the
# RMS. Only a case that is more sensitive than this gets a wider limit.
_ORDINARY_SENSITIVITY = 16


def is_float_array(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def widened(arguments: Any) -> Any:
    return map_leaves(lambda x: x.astype(np.float64) if is_float_array(x) else x, arguments)


def jittered(arguments: Any, seed: int) -> Any:
    """In float64, with each float off by up to one float32 epsilon."""
    rng = np.random.default_rng(seed)

    def jitter(x: Any) -> Any:
        return (
            x * (1 + EPSILON["float32"] * rng.uniform(-1, 1, x.shape)) if is_float_array(x) else x
        )

    return map_leaves(jitter, arguments)


@dataclass(frozen=True)
class WithTerms:
    """An equation that right implementations rearrange into terms that it does not itself have.

    `terms` takes the same arguments, and gives for each result the largest such term. One that
    cancels leaves its rounding behind, which no change to the equation's inputs would show.
    """

    equation: Callable[..., Any]
    terms: Callable[..., Sequence[float]]

    def __call__(self, *arguments: Any) -> Any:
        return self.equation(*arguments)


class Expected:
    """`equation(*arguments)` in float64, evaluated when first needed."""

    def __init__(self, equation: Callable[..., Any], *arguments: Any) -> None:
        self._equation = equation
        self._arguments = arguments
        self._by_seed: dict[int, tuple[Array, ...]] = {}

    @functools.cached_property
    def results(self) -> tuple[Array, ...]:
        return as_tuple(self._equation(*widened(self._arguments)))

    def floor(self, index: int = 0) -> Callable[[], float]:
        """For `Trial.close`: the size that result `index` has as far as rounding is concerned.

        Where terms cancel or a recurrence amplifies, no float32 program can stay within a few
        epsilons of the result's own size. The equations themselves show such a case: they are
        evaluated again with every input off by about one epsilon, differently at each call.
        """
        seeds = itertools.count()

        def measure() -> float:
            again = self._jittered(next(seeds))[index]
            size = float(np.abs(again - self.results[index]).max(initial=0.0)) / EPSILON["float32"]
            if isinstance(self._equation, WithTerms):
                size = max(size, self._equation.terms(*self._arguments)[index])
            return size / _ORDINARY_SENSITIVITY

        return measure

    def _jittered(self, seed: int) -> tuple[Array, ...]:
        if seed not in self._by_seed:
            self._by_seed[seed] = as_tuple(self._equation(*jittered(self._arguments, seed)))
        return self._by_seed[seed]


def require_results(
    trial: Trial,
    operation: Operation,
    results: Any,
    expected: Expected,
    limit: Limit,
    only: Collection[str] = (),
) -> None:
    """Compare each array result, or those named in `only`. Integers must be equal."""
    for index, (value, actual) in enumerate(zip(operation.outputs, as_tuple(results), strict=True)):
        if only and value.name not in only:
            continue
        wanted, axes = expected.results[index], " ".join(value.shape)
        if value.kind == "float":
            trial.close(value.name, actual, wanted, limit, axes, expected.floor(index))
        else:
            trial.same(value.name, actual, wanted, axes)


def require_oracle(
    trial: Trial,
    operation: Operation,
    equation: Callable[..., Any],
    arguments: Sequence[Any],
    limit: Limit,
    only: Collection[str] = (),
) -> None:
    """Call `operation` and `equation` on the same arguments, and compare."""
    results = trial.call(operation, *arguments)
    require_results(trial, operation, results, Expected(equation, *arguments), limit, only)
