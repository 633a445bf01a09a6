"""The small operations in float32 NumPy, by dense matrices and token loops."""

import numpy as np

from evidence.catalog import Operations, entry
from evidence.variants.numpy_floats import NUMPY_DTYPES, in_float32
from seqconform.impls.reference.thretnet.maps import LIFT_BASIS, REDUCTION_BASIS
from seqconform.impls.reference.thretnet.retention import DECAYS
from seqconform.spec.tensor import Array
from seqconform.spec.thretnet import geometry

_DECAY = np.array(DECAYS, np.float32)[:, None, None]


def _butterfly(x: Array, delta: Array) -> Array:
    for digit, blocks in zip(geometry.STAGE_DIGITS, delta, strict=True):
        groups = np.arange(geometry.WIDTH).reshape(-1, 4, 4**digit).swapaxes(1, 2).reshape(-1, 4)
        matrix = np.eye(geometry.WIDTH, dtype=np.float32)
        matrix[groups[:, :, None], groups[:, None, :]] += blocks
        x = x @ matrix.T
    return x


def _by_group(x: Array, basis: Array, delta: Array) -> Array:
    """[B,T,64,outputs]"""
    return ((basis.astype(np.float32) + delta) * x.reshape(*x.shape[:2], 64, 1, -1)).sum(-1)


def _lift(x: Array, delta: Array, lift_norm: str) -> Array:
    sixes = _by_group(x, LIFT_BASIS, delta)
    if lift_norm == "rescaled":
        wanted, found = (
            np.sqrt(np.square(each).sum(-1, keepdims=True) + geometry.LIFT_EPSILON)
            for each in (x.reshape(*x.shape[:2], 64, 4), sixes)
        )
        sixes = sixes / found * wanted
    return sixes.reshape(*x.shape[:2], -1)


def _reduction(x: Array, delta: Array) -> Array:
    return _by_group(x, REDUCTION_BASIS, delta).reshape(*x.shape[:2], -1)


def _scan(q: Array, k: Array, v: Array, total: Array, count: Array) -> tuple[Array, ...]:
    """The decayed sums, the count at each token, and the last unnormalised state."""
    sums, counts = [], []
    for t in range(q.shape[2]):
        total = _DECAY * total + k[:, :, t, :, None] * v[:, :, t, None]
        count = _DECAY * count + 1
        sums.append(q[:, :, t, None] @ total)
        counts.append(count)
    return np.concatenate(sums, -2), np.concatenate(counts, -2), total


def _from_empty(q: Array, k: Array, v: Array) -> tuple[Array, ...]:
    return _scan(q, k, v, 0 * _DECAY, 0 * _DECAY)


def _parallel(q: Array, k: Array, v: Array) -> Array:
    sums, counts, _ = _from_empty(q, k, v)
    time = np.arange(q.shape[2], dtype=np.float32)
    mask = np.tril(_DECAY ** abs(time[:, None] - time))
    mass = (abs(q @ k.swapaxes(-1, -2)) * mask).sum(-1, keepdims=True) / np.sqrt(counts)
    return sums / np.sqrt(counts) / mass.clip(*geometry.SCORE_MASS_RANGE)


def _recurrent(q: Array, k: Array, v: Array, state: Array, count: Array) -> tuple[Array, ...]:
    count = count[..., None, None]
    sums, counts, total = _scan(q, k, v, state * np.sqrt(count), count)
    return sums / np.sqrt(counts), total / np.sqrt(counts[:, :, -1:]), counts[:, :, -1, 0]


def _head_norm(read: Array) -> Array:
    return read / np.sqrt(np.square(read).mean(-1, keepdims=True) + geometry.RMS_EPSILON)


@entry(framework="numpy", dtypes=NUMPY_DTYPES)
def numpy_kernels() -> Operations:
    """Butterflies, lifts and retention in NumPy."""
    kernels: Operations = {
        "thretnet.shock": lambda x, offset, scale: (x + offset) * (1 + scale),
        "thretnet.butterfly": _butterfly,
        "thretnet.lift": _lift,
        "thretnet.reduction": _reduction,
        "thretnet.decayed_sum": lambda q, k, v: _from_empty(q, k, v)[0],
        "thretnet.parallel_retention": _parallel,
        "thretnet.recurrent_retention": _recurrent,
        "thretnet.frozen_read": np.matmul,
        "thretnet.head_norm": _head_norm,
    }
    return in_float32(kernels)
