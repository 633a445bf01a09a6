"""Retention as kernels compute it.

Each form equals its equation. The grader runs it only to learn how that form rounds.
"""

import numpy as np

from seqconform.spec.maths import detached
from seqconform.spec.tensor import Array
from seqconform.spec.thretnet.equations import memory


def summed_by_token(q: Array, k: Array, v: Array) -> Array:
    """The decayed sum through a running state, which is rounded at every token."""
    reads, state = [], np.zeros(())
    for t in range(q.shape[2]):
        state = memory.GAMMA[:, None, None] * state + k[:, :, t, :, None] * v[:, :, t, None, :]
        reads.append(q[:, :, t : t + 1] @ state)
    return np.concatenate(reads, axis=2)


@memory.by_queries
def scored_twice(q: Array, k: Array, v: Array) -> Array:
    """A chunked parallel read sums a score's terms twice: for the read, and for its mass.

    The equation sums them once, so where a lone score all but cancels, its rounding divides out.
    Tripling the query makes the second sum round in a way of its own.
    """
    mass = memory.score_mass(memory.scores(3 * q, k) / 3)
    return memory.scores(q, k) @ v / detached(mass)
