"""Any scan with a fixed gain, as fast kernels compute it: a triangular system per chunk.

It equals the equations. The grader runs it only to learn how this form rounds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqconform.spec.maths import in_float32
from seqconform.spec.tensor import Array

_CHUNK = 64  # tokens


def in_chunks(inputs: Mapping[str, Any]) -> tuple[Array, Array]:
    """`inputs` are a scan's arguments by name. A surprise scan's mode must be "constant"."""
    q, k, v, beta, alpha, state = (inputs[n] for n in ("q", "k", "v", "beta", "alpha", "state"))
    writes = k.shape[3] if k.ndim == 5 else 1  # each becomes a token, of which the first decays
    k, v = (each.reshape(*q.shape[:2], -1, each.shape[-1]) for each in (k, v))
    gain = 1 + np.tanh(1.0) if "mode" in inputs else 1
    erase, beta = (
        gain * x.reshape(*k.shape[:3], 1) for x in (inputs.get("beta_erase", beta), beta)
    )
    alpha = np.where(np.arange(k.shape[2]) % writes, 1, alpha.repeat(writes, 2))[..., None]
    reads, tokens = [], (q.repeat(writes, 2), k, v, beta, erase, alpha)
    size = _CHUNK * writes
    for start in range(0, k.shape[2], size):
        q, k, v, beta, erase, alpha = (each[:, :, start : start + size] for each in tokens)
        earlier = np.tri(k.shape[2], k=-1)
        logs = in_float32(np.log(np.asarray(alpha)).cumsum(2))
        kept, fade = np.exp(logs), np.exp((logs - logs.mT) * earlier)  # fade[t,s]: from s to t
        inverse = 1.0 * np.linalg.inv(np.eye(len(earlier)) + (erase * k) @ k.mT * (fade * earlier))
        written = inverse @ (beta * v) - inverse @ (erase * kept * k) @ state.mT
        reads.append(((kept * q) @ state.mT + q @ k.mT * (fade * earlier) @ written) / alpha)
        state = kept[:, :, -1:] * state + written.mT @ (fade[:, :, -1, :, None] * k)
    return np.concatenate(reads, axis=2)[:, :, ::writes], state
