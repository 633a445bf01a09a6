"""Holds gradients to the derivatives of the equations.

The equations run on x + i·h·d, for a tiny h. The imaginary part of each result is then h times
its derivative along d. Unlike a finite difference this subtracts nothing, so it also works when
every operation is rounded, and shows how far rounding moves the derivative.
"""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import normal
from seqconform.conformance.common.sizes import Sizes, repeat_seconds
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.conformance.worker.wire import leaves
from seqconform.spec.tensor import Array, Weights

Backward: TypeAlias = Callable[[list[Array | None], str], Mapping[str, Array]]

STRIDED = ("by token", "sliced", "batch second", "transposed")
EVERY_LAYOUT: Sizes = {"layouts": "all"}  # a size case. All others try one layout of cotangents

_LAYOUTS = ("contiguous", *STRIDED)
_STEP = 2.0**-30  # h
_DEVIATIONS = 3  # the error of one sum is one normal draw, so it can be this many times its RMS
_ZERO_ROW = 0.1  # a row moves in proportion to its RMS; a row of zeros moves at most this much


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
    backward: Backward,
    equation: Callable[[Weights], Any],
    at: Weights,
    seed: int,
    groups: Iterable[Sequence[str]] | None = None,
    counted: Sequence[Array | bool] = (True,),
    rung: Sizes | None = None,
    strided: bool = True,
) -> Mapping[str, Array]:
    """Compare `backward(cotangents, layout)` with the derivative of Σ equation(at) · cotangent.

    Each tensor of `at` moves along a random direction of its own. Where that is too costly, the
    tensors of each of `groups` move together. Per result, `counted` says which values the loss has.
    In a size case, whose sizes are `rung`, and under --weights, all tensors move together.
    Unless `strided`, the cotangents are contiguous.
    """
    groups = [list(at)] if rung or trial.own_weights else groups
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

    # As float16 training does, scale the loss down until its gradients are sure to fit.
    steepest = max(
        np.linalg.norm(_terms(oracle.exact, cotangents).imag)
        / min(rms(sizes[name]) or 1 for name in direction)
        for oracle, direction in zip(oracles, directions, strict=True)
    )
    scale = 1 / max(1.0, 8 * float(steepest) / precision.current().largest)

    def require_pass(cotangents: list[Array], layout: str, alike: int = 1) -> Mapping[str, Array]:
        """Where `alike` values of a cotangent are equal, their terms' errors may all add up."""
        cotangents = precision.stored([scale / math.sqrt(alike) * each for each in cotangents])
        sent = [c if np.any(on) else None for c, on in zip(cotangents, counted, strict=True)]
        found = backward(sent, layout)
        how = "" if layout == "contiguous" else f"with a strided incoming gradient ({layout}), "
        for oracle, direction in zip(oracles, directions, strict=True):
            terms = oracle.map(lambda results: _terms(results, cotangents))
            _require_derivative(trial, how, found, direction, terms, alike)
        return found

    if rung and rung.get("repeated"):  # a race spoils only some of the passes
        found, until = require_pass(cotangents, "contiguous"), time.monotonic() + repeat_seconds()
        while time.monotonic() < until:
            require_pass(cotangents, "contiguous")
        return found
    if rung != EVERY_LAYOUT:
        return require_pass(cotangents, _LAYOUTS[seed % len(_LAYOUTS) if strided else 0])
    found, *_ = [require_pass(cotangents, layout) for layout in _LAYOUTS]
    # A sum sends back an expanded gradient. Over many values it has so wide a limit that only
    # float32 can judge it.
    every = [axis for axis, size in enumerate(cotangents[0].shape) if size > 1]
    summed = [*([axis] for axis in every), every[:-1], every]
    for axes in summed if precision.current().name == "float32" else summed[:1]:
        repeated = [_repeated(c, axes) * on for c, on in zip(cotangents, counted, strict=True)]
        alike = max(
            math.prod(n for axis, n in enumerate(c.shape) if axis in axes) for c in repeated
        )
        require_pass(repeated, "expanded", max(alike, 1))
    return found


def _repeated(cotangent: Array, axes: Sequence[int]) -> Array:
    first = tuple(slice(1 if axis in axes else None) for axis in range(cotangent.ndim))
    return np.broadcast_to(cotangent[first], cotangent.shape)


def _terms(results: list[Array], cotangents: list[Array]) -> Array:
    return np.concatenate([(y * c).ravel() for y, c in zip(results, cotangents, strict=True)])


def _require_derivative(
    trial: Trial,
    how: str,
    found: Mapping[str, Array],
    direction: Weights,
    terms: Oracle,
    alike: int,
) -> None:
    """`terms` are those of the loss, + i · their derivatives along `direction`."""
    found = {n: 0 * moves for n, moves in direction.items() if not trial.uses(n)} | dict(found)
    for name, moves in direction.items():
        trial.require(name in found, f"there is no gradient of {name}")
        shape = found[name].shape
        trial.require(shape == moves.shape, f"the gradient of {name} has shape {list(shape)}")
    # The derivative is one sum, too few values to take a limit from. So scale its terms up to the
    # size of the sum, and their errors to the most that it may have. The loss's terms count too:
    # a backward pass rounds them even where they have no slope.
    both = terms.map(lambda values: values.view(float))
    exact, root = both.exact, math.sqrt(both.exact.size * alike)
    like_the_sum = both.map(lambda values: root * (exact + _DEVIATIONS * (values - exact)))

    claimed = sum(np.sum(found[name] * moves) for name, moves in direction.items())
    first, *others = direction
    named = ", ".join(direction) if len(others) < 3 else f"{first} and {len(others)} others"
    what = f"{how}the gradient of {named}, along a random direction,"
    trial.agree(what, np.asarray(claimed), terms.exact.imag.sum(), like_the_sum)
