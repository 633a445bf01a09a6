"""Scalar and last-axis functions that the architectures' equations share."""

import numpy as np

from spec.tensor import Array, Weights


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0.0, -x))


def silu(x: Array) -> Array:
    return x * sigmoid(x)


def softmax(x: Array, axis: int = -1) -> Array:
    exponentials = np.exp(x - x.max(axis=axis, keepdims=True))
    return exponentials / exponentials.sum(axis=axis, keepdims=True)


def rms_norm(x: Array, epsilon: float) -> Array:
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon)


def in_float64(arrays: Weights) -> dict[str, Array]:
    """Widen the float arrays and leave the others alone."""
    return {
        name: array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array
        for name, array in arrays.items()
    }


def under(prefix: str, weights: Weights) -> dict[str, Array]:
    """The weights whose names start with `prefix`, without it."""
    return {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}
