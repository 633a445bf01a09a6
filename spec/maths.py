"""Scalar and last-axis functions that the architectures' equations share.

The suite also runs the equations on complex arrays, whose imaginary parts carry derivatives, and on
an array class that rounds. So they use plain NumPy arithmetic on their arguments, and never
`np.abs`, `np.var` or `np.linalg.norm` on the way to a gradient.
"""

from collections.abc import Callable

import numpy as np

from seqconform.spec import evaluation
from seqconform.spec.tensor import Array, Weights

_LARGEST_EXPONENT = 700.0  # e^700 still fits float64


def in_float32(x: Array) -> Array:
    """Mark a value that right code keeps in float32 at every precision, such as an angle."""
    rounding = evaluation.current().rounding
    return rounding.to_float32(x) if rounding else np.asarray(x)


def detached(x: Array) -> Array:
    """Mark a value that backpropagation treats as a constant."""
    return x.real


def rotary_angles(positions: Array, base: float, width: int) -> Array:
    """[..., width/2]: pair i turns by position · base^(−2i/width)."""
    return in_float32(positions[..., None] * in_float32(base ** (-np.arange(0, width, 2) / width)))


def turned(a: Array, b: Array, angles: Array) -> tuple[Array, Array]:
    cos, sin = np.cos(angles), np.sin(angles)
    return a * cos - b * sin, a * sin + b * cos


def with_halves_paired(rotate: Callable[[Array], Array], x: Array) -> Array:
    """A rotation of neighbouring channels, made to turn channel i with i + D/2."""
    order = np.arange(x.shape[-1]).reshape(2, -1).T.ravel()
    return rotate(x[..., order])[..., np.argsort(order)]


def with_neighbours_paired(rotate: Callable[[Array], Array], x: Array) -> Array:
    """The converse of `with_halves_paired`."""
    order = np.arange(x.shape[-1]).reshape(-1, 2).T.ravel()
    return rotate(x[..., order])[..., np.argsort(order)]


def length(x: Array) -> Array:
    return np.sqrt(np.sum(x * x, axis=-1, keepdims=True))


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-x, _LARGEST_EXPONENT)))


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
