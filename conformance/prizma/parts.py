"""Each operation below the whole model, with its equation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.common.part import Inputs, Part, by_operation
from conformance.harness.rounding import also_as
from spec.operation import Operation
from spec.prizma import equations, operations
from spec.tensor import Array

_CHUNK = 64


def in_chunks(inputs: Inputs) -> tuple[Array, Array]:
    """Any scan with a fixed gain, as fast kernels compute it: a triangular system per chunk."""
    q, k, v, beta, alpha, state = (inputs[n] for n in ("q", "k", "v", "beta", "alpha", "state"))
    writes = k.shape[3] if k.ndim == 5 else 1  # each becomes a token, of which the first decays
    k, v = (each.reshape(*q.shape[:2], -1, each.shape[-1]) for each in (k, v))
    gain = 1 + np.tanh(1.0) if "mode" in inputs else 1
    erase, beta = (
        gain * x.reshape(*k.shape[:3], 1) for x in (inputs.get("beta_erase", beta), beta)
    )
    alpha = np.where(np.arange(k.shape[2]) % writes, 1, alpha.repeat(writes, 2))[..., None]
    reads, tokens = [], (q.repeat(writes, 2), k, v, beta, erase, alpha)
    for start in range(0, k.shape[2], _CHUNK):
        q, k, v, beta, erase, alpha = (each[:, :, start : start + _CHUNK] for each in tokens)
        earlier = np.tri(k.shape[2], k=-1)
        kept, fade = alpha.cumprod(2), np.where(earlier, alpha, 1).cumprod(2)  # fade[t,s]: s to t
        inverse = 1.0 * np.linalg.inv(np.eye(len(earlier)) + (erase * k) @ k.mT * (fade * earlier))
        written = inverse @ (beta * v) - inverse @ (erase * kept * k) @ state.mT
        reads.append(((kept * q) @ state.mT + q @ k.mT * (fade * earlier) @ written) / alpha)
        state = kept[:, :, -1:] * state + written.mT @ (fade[:, :, -1, :, None] * k)
    return np.concatenate(reads, axis=2)[:, :, ::writes], state


def _scan(operation: Operation, equation: Callable[..., Any]) -> Part:
    def chunked(*arguments: Any) -> Any:
        inputs = {value.name: x for value, x in zip(operation.inputs, arguments, strict=True)}
        if operation is operations.ADDITIVE_SCAN:
            inputs["beta_erase"] = 0 * inputs["beta"]
        return equation(*arguments) if inputs.get("mode") == "norm" else in_chunks(inputs)

    return Part(operation, also_as(equation, chunked))


SCANS = by_operation(
    _scan(operations.DELTA_SCAN, equations.delta_scan),
    _scan(operations.ADDITIVE_SCAN, equations.additive_scan),
    _scan(operations.DECOUPLED_SCAN, equations.decoupled_scan),
    _scan(operations.SURPRISE_SCAN, equations.surprise_scan),
    _scan(operations.PRODUCT_SCAN, equations.product_scan),
)
FEATURES = Part(operations.FEATURE_MAP, equations.feature_map, untrained=("buffers",))
WINDOW = Part(operations.WINDOW_ATTENTION, equations.window_attention)
CONV = Part(operations.CAUSAL_CONV, equations.causal_conv)
PARTS = SCANS | by_operation(FEATURES, WINDOW, CONV)
