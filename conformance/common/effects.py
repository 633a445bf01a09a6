"""Requires that a change, or a loss, has some effect where the document does not say which."""

from collections.abc import Mapping

import numpy as np

from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.numerics.comparator import rms
from seqconform.spec.tensor import Array


def has_moved(after: Array, before: Array, share: float = 1e-3) -> bool:
    """Whether a result changed by more than this share of its RMS."""
    return rms(after - before) > share * rms(before)


def require_moved(trial: Trial, after: Array, before: Array, otherwise: str) -> None:
    trial.require(has_moved(after, before), otherwise)


def require_gradient(trial: Trial, found: Mapping[str, Array], name: str, loss: str) -> None:
    gradient = found.get(name, np.zeros(1))
    trial.require(
        np.isfinite(gradient).all() and gradient.any(),
        f"a loss on {loss} gives {name} no gradient, or one that is not finite",
    )
