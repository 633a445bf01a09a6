"""Changed copies of a dict of weights. A pattern is a glob of the tensors' names."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

import numpy as np

from seqconform.spec.tensor import Array, Weights


def matching(weights: Iterable[str], *patterns: str) -> list[str]:
    return [name for name in weights if any(fnmatchcase(name, each) for each in patterns)]


def replaced(
    weights: Weights, change: Callable[[Array], Array], *patterns: str
) -> dict[str, Array]:
    return {**weights, **{name: change(weights[name]) for name in matching(weights, *patterns)}}


def scaled(weights: Weights, factor: float, *patterns: str) -> dict[str, Array]:
    return replaced(weights, lambda array: array * np.float32(factor), *patterns)


def zeroed(weights: Weights, *patterns: str) -> dict[str, Array]:
    return replaced(weights, np.zeros_like, *patterns)


def shuffled(weights: Weights, *patterns: str) -> dict[str, Array]:
    """Give the tensors other values of the same size."""
    return replaced(weights, lambda array: np.roll(array, 1), *patterns)
