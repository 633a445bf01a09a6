"""Holds gradients to central differences of the equations."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from conformance.common.drawing import normal
from conformance.common.oracle import Expected, as_tuple, jittered, require_results, widened
from conformance.harness.comparator import EPSILON, Limit, rms
from conformance.harness.trial import Trial
from spec.operation import Operation
from spec.tensor import Array, Weights

_STEP = 1e-6  # of each row's RMS
# A gradient whose terms cancel is judged against this share of the size of the loss's own terms.
_CANCELLATION = 0.1
_ORDINARY_SENSITIVITY = 4


def _row_sizes(array: Array, results_size: float) -> Array:
    """The RMS along the last axis: one step for a whole tensor would be a leap for a faint row."""
    if array.size == 0:
        return np.ones(())
    sizes = np.sqrt(np.mean(array**2, axis=-1, keepdims=True)) if array.ndim else np.abs(array)
    # A tensor of zeros has no size of its own, and must not outweigh the results. At a zero row a
    # norm has a kink, where a difference is off by the step and not by its square.
    return np.where(sizes > 0, sizes, min(rms(array) or results_size or 1.0, 0.1))


def _rounding_size(
    slope: Callable[[Weights], Array], at: Weights, exact: Array, seeds: Iterator[int]
) -> float:
    """How far rounding the inputs moves the slope, in epsilons: see `Expected.floor`."""
    moves = [slope(jittered(at, seed)) - exact for seed in itertools.islice(seeds, 3)]
    return rms(np.array(moves)) / EPSILON["float32"] / _ORDINARY_SENSITIVITY


def require_gradients(
    trial: Trial,
    found: Mapping[str, Array],
    equation: Callable[[Weights], Any],
    at: Weights,
    cotangents: Sequence[Array | None],
    limit: Limit,
    rng: np.random.Generator,
    groups: Iterable[Sequence[str]] | None = None,
    slack: float = 1.0,
) -> None:
    """Compare `found` with the derivative of Σ equation(at) · cotangent.

    Each tensor of `at` moves along a random direction of its own, which costs two evaluations.
    Where that is too dear, the tensors of each of `groups` move together. An error in a gradient
    shows in proportion to its norm, so the limit is relative to the gradient's norm.
    `slack` scales that, for rounding in a detached value, which the equation holds still.
    """
    at = widened(dict(at))

    def terms(point: Weights) -> Array:
        pairs = zip(as_tuple(equation(point)), cotangents, strict=False)
        return np.concatenate([(x * weight).ravel() for x, weight in pairs if weight is not None])

    def slope(point: Weights, direction: Weights) -> Array:
        ahead, behind = (
            terms({**point, **{name: point[name] + step * d for name, d in direction.items()}})
            for step in (_STEP, -_STEP)
        )
        return np.asarray((ahead - behind).sum() / (2 * _STEP))

    unmoved = terms(at)
    least = _CANCELLATION * float(np.linalg.norm(unmoved))
    for group in groups if groups is not None else ([name] for name in at):
        for name in group:
            trial.require(name in found, f"there is no gradient of {name}")
            trial.require(
                found[name].shape == at[name].shape,
                f"the gradient of {name} has shape {list(found[name].shape)}",
            )
        scales = {name: _row_sizes(at[name], rms(unmoved)) for name in group}
        direction = {n: scales[n] * rng.standard_normal(at[n].shape) for n in group}
        claimed = sum(float(np.sum(found[name] * direction[name])) for name in group)
        norms = [np.linalg.norm(scales[n] * found[n]) for n in group]
        size = slack * max(float(np.linalg.norm(norms)), least)
        named = ", ".join(group) if len(group) < 4 else f"{group[0]} and {len(group) - 1} others"
        what = f"the gradient of {named}, along a random direction,"
        along = functools.partial(slope, direction=direction)
        expected = along(at)
        floor = functools.partial(_rounding_size, along, at, expected, itertools.count())
        trial.close(what, np.asarray(claimed), expected, limit, floor=floor, least=size)


def require_operation_gradients(
    trial: Trial,
    operation: Operation,
    equation: Callable[..., Any],
    arguments: Sequence[Any],
    limit: Limit,
    seed: int,
    loss_on: Sequence[str] = (),
    meanwhile: Sequence[Any] = (),
    results_limit: Limit | None = None,
    slack: float = 1.0,
) -> None:
    """Check the gradient in each float array argument, for a loss on the named results or all.

    With `results_limit`, check the results too: training may take another path than inference.
    """
    expected = Expected(equation, *arguments)
    rng = np.random.default_rng(seed)
    given = {value.name: each for value, each in zip(operation.inputs, arguments, strict=True)}
    cotangents = [
        normal(rng, result.shape)
        if value.kind == "float" and value.name in (loss_on or [value.name])
        else None
        for value, result in zip(operation.outputs, expected.results, strict=True)
    ]
    found = trial.gradients(operation, *arguments, cotangents=cotangents, meanwhile=meanwhile)
    if results_limit:
        results = tuple(trial.reread(trial.calls - 1))
        require_results(trial, operation, results, expected, results_limit)
    floats = {value.name: given[value.name] for value in operation.inputs if value.kind == "float"}
    fixed = widened(given)

    def at_point(point: Weights) -> Any:
        return equation(*{**fixed, **point}.values())

    require_gradients(trial, found, at_point, floats, cotangents, limit, rng, slack=slack)
