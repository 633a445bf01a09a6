"""The kernels in float32 NumPy, sharing no code with `reference`."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evidence.catalog import Operations, entry
from evidence.variants.numpy_floats import NUMPY_DTYPES, in_float32
from seqconform.spec.prizma.config import L2_EPSILON
from seqconform.spec.tensor import Array

Scanned = tuple[Array, Array]


def _scan(
    q: Array, k: Array, v: Array, write: Array, erase: Array, alpha: Array, state: Array, mode: str
) -> Scanned:
    """k, v and the two gates have an axis of sub-steps. `mode` is "" for no surprise."""
    out = np.empty((*q.shape[:3], v.shape[-1]), v.dtype)
    noise = np.abs(np.random.default_rng().standard_normal(alpha.shape, dtype=np.float32))
    for t in range(q.shape[2]):
        out[:, :, t] = (state * q[:, :, t, None]).sum(-1)
        state = state * alpha[:, :, t, None, None]
        for n in range(k.shape[3]):
            key, value = k[:, :, t, n, None], v[:, :, t, n]
            predicted = (state * key).sum(-1)
            update = write[:, :, t, n, None] * value - erase[:, :, t, n, None] * predicted
            if mode == "norm":
                update *= 1 + np.tanh(np.linalg.norm(value - predicted, axis=-1, keepdims=True))
            elif mode:
                update *= 1 + np.tanh(noise[:, :, t, None] if mode == "random" else np.float32(1))
            state += update[..., None] * key
    return out, state


def _one_write(
    q: Array,
    k: Array,
    v: Array,
    write: Array,
    erase: Array,
    alpha: Array,
    state: Array,
    mode: str = "",
) -> Scanned:
    k, v, write, erase = (np.expand_dims(x, 3) for x in (k, v, write, erase))
    return _scan(q, k, v, write, erase, alpha, state, mode)


def _feature_map(x: Array, kind: str, buffers: Mapping[str, Array]) -> Array:
    if kind == "none":
        return x.copy()
    if kind == "rand_linear":
        wide = x @ buffers["W_rand"]
    else:
        z, suffix = (x, "") if kind == "quad2" else (x @ buffers["feat_P"], "_lr")
        products = z[..., buffers[f"feat_I{suffix}"]] * z[..., buffers[f"feat_J{suffix}"]]
        wide = np.concatenate([x, products], axis=-1)
    return wide * (1 / (np.linalg.norm(wide, axis=-1, keepdims=True) + L2_EPSILON))


def _window_attention(q: Array, k: Array, v: Array, window: int) -> Array:
    """An online softmax that takes in one older key at a time."""
    q = q * q.shape[-1] ** -0.5
    best = (q * k).sum(-1, keepdims=True)
    total, out = np.ones_like(best), v.copy()
    for age in range(1, min(window, q.shape[2])):
        score = (q[:, :, age:] * k[:, :, :-age]).sum(-1, keepdims=True)
        raised = np.maximum(best[:, :, age:], score)
        old, new = np.exp(best[:, :, age:] - raised), np.exp(score - raised)
        total[:, :, age:] = total[:, :, age:] * old + new
        out[:, :, age:] = out[:, :, age:] * old + v[:, :, :-age] * new
        best[:, :, age:] = raised
    return out / total


def _causal_conv(x: Array, weight: Array, bias: Array, history: Array) -> Scanned:
    inputs = np.concatenate([history, x], axis=1)
    total = (sliding_window_view(inputs, weight.shape[-1], axis=1) * weight[:, 0]).sum(-1) + bias
    return total * np.exp(-np.logaddexp(0, -total)), inputs[:, x.shape[1] :].copy()


@entry(framework="numpy", dtypes=NUMPY_DTYPES)
def numpy_kernels() -> Operations:
    """Every kernel in float32 NumPy, with an online softmax in the window."""
    kernels: Operations = {
        "prizma.delta_scan": lambda q, k, v, beta, *rest: _one_write(q, k, v, beta, beta, *rest),
        "prizma.additive_scan": lambda q, k, v, beta, *rest: _one_write(
            q, k, v, beta, 0 * beta, *rest
        ),
        "prizma.decoupled_scan": _one_write,
        "prizma.surprise_scan": _one_write,
        "prizma.product_scan": lambda q, k, v, beta, alpha, state: _scan(
            q, k, v, beta, beta, alpha, state, ""
        ),
        "prizma.feature_map": _feature_map,
        "prizma.window_attention": _window_attention,
        "prizma.causal_conv": _causal_conv,
    }
    return in_float32(kernels)
