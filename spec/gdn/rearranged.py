"""The rule as fast kernels compute it: a triangular system for each chunk of tokens.

It equals the equations. The grader runs it only to learn how this form rounds.
"""

import numpy as np

from seqconform import Array
from spec.gdn.equations import Scanned, key_heads, scale

_CHUNK = 64  # tokens


def in_chunks(q: Array, k: Array, v: Array, log_decay: Array, beta: Array, state: Array) -> Scanned:
    heads, reads = key_heads(q.shape[2], v.shape[2]), []
    q = scale(q.shape[3], v.shape[3]) * q
    by_token = q[:, :, heads], k[:, :, heads], v, log_decay[..., None], beta[..., None]
    for start in range(0, v.shape[1], _CHUNK):
        # Each is [B,G,C,·].
        q, k, v, log_decay, beta = (x[:, start : start + _CHUNK].swapaxes(1, 2) for x in by_token)
        upto, logs = np.tri(k.shape[2]), log_decay.cumsum(2)
        kept, fade = np.exp(logs), np.exp((logs - logs.mT) * upto) * upto  # fade[t,s]: s to t
        identity = np.eye(len(upto))
        inverse = 1.0 * np.linalg.inv(identity + (beta * k) @ k.mT * (fade * (upto - identity)))
        written = inverse @ (beta * v) - inverse @ (beta * kept * k) @ state
        reads.append((kept * q) @ state + q @ k.mT * fade @ written)
        state = kept[:, :, -1:] * state + (fade[:, :, -1, :, None] * k).mT @ written
    return np.concatenate(reads, axis=2).swapaxes(1, 2), state
