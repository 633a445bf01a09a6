"""The building blocks that the backbone, the editor and the controller share."""

import numpy as np

from seqconform.spec.departure import replaceable
from seqconform.spec.maths import rms_norm, silu, softmax
from seqconform.spec.prisme.config import RMS_EPSILON
from seqconform.spec.tensor import Array, Weights


def dense(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0.0)


@replaceable
def norm(weights: Weights, name: str, x: Array) -> Array:
    return rms_norm(x, RMS_EPSILON) * weights[f"{name}.weight"]


@replaceable
def swiglu(weights: Weights, name: str, x: Array) -> Array:
    gate, up = (dense(weights, f"{name}.{part}_proj", x) for part in ("gate", "up"))
    return dense(weights, f"{name}.down_proj", silu(gate) * up)


@replaceable
def attend(queries: Array, keys: Array, values: Array, heads: int) -> Array:
    """Each of the queries [..., k, width] reads all of the keys and values [..., n, width]."""
    q, k, v = (
        x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3) for x in (queries, keys, values)
    )
    shares = softmax(q @ k.mT / np.sqrt(q.shape[-1]))  # [..., heads, k, n]
    return (shares @ v).swapaxes(-2, -3).reshape(queries.shape)


def attend_to_prefix(queries: Array, keys: Array, values: Array, heads: int) -> Array:
    """Token by token. The queries [B,T,k,width] are at the last T of the N rows [B,N,width]."""
    first = keys.shape[1] - queries.shape[1]
    reads = [
        attend(queries[:, t - first], keys[:, : t + 1], values[:, : t + 1], heads)
        for t in range(first, keys.shape[1])
    ]
    return np.stack(reads, axis=1)
