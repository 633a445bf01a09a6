"""Judges random draws by how they are spread, since no one value of them is the right one."""

import itertools
import math

import numpy as np

from seqconform.conformance.checks.trial import Trial
from seqconform.spec.tensor import Array, Weights

_SIGMAS = 6.5  # a right draw strays this many standard errors about once in 10¹⁰ comparisons


def require_moments(trial: Trial, name: str, values: Array, mean: float, std: float) -> None:
    found_mean, found_std = values.mean(dtype=float), values.std(dtype=float)
    allowed = _SIGMAS * std / values.size**0.5
    trial.require(
        abs(found_mean - mean) < allowed and abs(found_std - std) < allowed / 2**0.5,
        f"{name} has mean ± std {found_mean:.4g} ± {found_std:.4g}, not {mean:.4g} ± {std:.4g}",
    )


def require_normal(trial: Trial, name: str, values: Array, std: float) -> None:
    """A uniform or a truncated draw can have the right deviation, but not a normal's tails."""
    require_moments(trial, name, values, 0, std)
    for deviations in (1, 2, 3):
        share = math.erfc(deviations / 2**0.5)
        found, expected = np.sum(np.abs(values) > deviations * std), values.size * share
        trial.require(
            abs(found - expected) < _SIGMAS * ((expected * (1 - share)) ** 0.5 + 2),
            f"{name} has {found} values past {deviations}σ; a normal has about {expected:.0f}",
        )


def require_normal_weights(trial: Trial, weights: Weights, std: float) -> None:
    """Each tensor is a draw of its own from N(0, std²), and so are they all together."""
    for name, array in weights.items():
        require_normal(trial, name, array, std)
    pooled = np.concatenate([array.ravel() for array in weights.values()])
    require_normal(trial, "the set of all drawn weights", pooled, std)
    for (name, array), (other, twin) in itertools.combinations(weights.items(), 2):
        differ = (array.flat[:8] != twin.flat[:8]).any()
        trial.require(differ, f"{name} and {other} start with the same values")
