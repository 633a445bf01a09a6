"""Holds gradients to the derivatives of the equations.

The equations run on x + i·h·d, for a tiny h. The imaginary part of each result is then h times
its derivative along d. Unlike a finite difference this subtracts nothing, so it also works when
every operation is rounded, and shows how far rounding moves the derivative.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from conformance.common.drawing import normal
from conformance.harness import precision
from conformance.harness.comparator import rms
from conformance.harness.oracle import Oracle
from conformance.harness.trial import Trial
from conformance.harness.worker.wire import leaves
from spec.tensor import Array, Weights

_STEP = 2.0**-30  # h
_DEVIATIONS = 3  # the error of one sum is one normal draw, so it can be this many times its RMS
_ZERO_ROW = 0.1  # the most that a row of zeros moves, since it has no size of its own


def _row_sizes(array: Array) -> Array:
    """The RMS along the last axis. Each row moves in proportion to it, so that all rows count."""
    sizes = np.sqrt(np.sum(np.square(array, dtype=float), -1, keepdims=True) / array.shape[-1])
    return np.where(sizes > 0, sizes, min(rms(array) or _ZERO_ROW, _ZERO_ROW))


def along(equation: Callable[[Weights], Any], at: Weights, direction: Weights) -> Oracle:
    """Per result of `equation(at)`: the result + i · its derivative along `direction`."""

    def moved(point: Weights) -> Any:
        return equation({n: x + 1j * _STEP * direction.get(n, 0) for n, x in point.items()})

    return Oracle(moved, at).map(lambda ys: [y.real + 1j / _STEP * y.imag for y in leaves(ys)])


def _cotangent(rng: np.random.Generator, result: Array) -> Array:
    """Inverse to the result's size, so that no result hides another in the loss."""
    scale = float(np.clip(1 / (rms(result) or 1), 2.0**-20, 2.0**20))
    return normal(rng, result.shape, scale)


def require_gradients(
    trial: Trial,
    backward: Callable[[list[Array | None]], Mapping[str, Array]],
    equation: Callable[[Weights], Any],
    at: Weights,
    seed: int,
    groups: Iterable[Sequence[str]] | None = None,
    counted: Sequence[Array | bool] = (True,),
) -> Mapping[str, Array]:
    """Compare `backward(cotangents)` with the derivative of Σ equation(at) · cotangent.

    Each tensor of `at` moves along a random direction of its own. Where that is too dear, the
    tensors of each of `groups` move together. Per result, `counted` says which values the loss has.
    """
    rng, sizes = np.random.default_rng(seed), {name: _row_sizes(x) for name, x in at.items()}
    directions = [
        {name: sizes[name] * normal(rng, at[name].shape) for name in group}
        for group in (groups if groups is not None else ([name] for name in at))
    ]
    oracles = [along(equation, at, direction) for direction in directions]
    cotangents = [
        _cotangent(rng, result.real) * wanted
        for result, wanted in zip(oracles[0].exact, counted, strict=True)
    ]

    def terms(results: list[Array]) -> Array:
        return np.concatenate([(y * c).ravel() for y, c in zip(results, cotangents, strict=True)])

    # As float16 training does, scale the loss down until its gradients are sure to fit.
    steepest = max(
        np.linalg.norm(terms(oracle.exact).imag) / min(rms(sizes[name]) or 1 for name in direction)
        for oracle, direction in zip(oracles, directions, strict=True)
    )
    scale = 1 / max(1.0, 8 * float(steepest) / precision.current().largest)
    cotangents = precision.stored([scale * each for each in cotangents])
    found = backward([c if np.any(on) else None for c, on in zip(cotangents, counted, strict=True)])

    def like_the_sum(oracle: Oracle) -> Oracle:
        """Values with the RMS of the sum of the terms, and with the most error that it may have.

        The loss's own terms count too: a backward pass rounds them where they have no slope.
        """
        both = oracle.map(lambda results: terms(results).view(float))
        exact, root = both.exact, math.sqrt(both.exact.size)
        return both.map(lambda values: root * (exact + _DEVIATIONS * (values - exact)))

    for oracle, direction in zip(oracles, directions, strict=True):
        for name in direction:
            trial.require(name in found, f"there is no gradient of {name}")
            shape = found[name].shape
            trial.require(
                shape == at[name].shape, f"the gradient of {name} has shape {list(shape)}"
            )
        claimed = sum(np.sum(found[name] * moves) for name, moves in direction.items())
        first, *others = direction
        named = ", ".join(direction) if len(others) < 3 else f"{first} and {len(others)} others"
        what = f"the gradient of {named}, along a random direction,"
        trial.agree(what, np.asarray(claimed), terms(oracle.exact).imag.sum(), like_the_sum(oracle))
    return found
