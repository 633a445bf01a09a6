"""The cases that a strategy gives on one seed, and how far apart two results are."""

import hypothesis
import numpy as np

from seqconform.conformance.core import scope
from seqconform.conformance.numerics import comparator, precision
from seqconform.conformance.search import sampler


def drawn(strategy, count, seed="test", dtype="float32"):
    cases = []
    settings = hypothesis.settings(
        backend=sampler.BACKEND,
        max_examples=count,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with precision.declared(dtype), scope.within(seed=seed):
        settings(hypothesis.given(strategy)(lambda case: cases.append(case)))()
    return cases


def limits_moved(after, oracle):
    """The largest difference from an oracle's result, in multiples of its limit."""
    return np.abs(after - oracle.exact).max() / comparator.limit(oracle)
