"""Judges a random gate by its range and its spread, since no value of it is the right one."""

import numpy as np

from conformance.harness.trial import Trial
from spec.tensor import Array

DRAWS = 1024
_SLACK = 1e-3
# By the Dvoretzky–Kiefer–Wolfowitz bound, a right gate strays this far less than once in 10⁹ runs.
_STRAY = 0.105


def uniform_draws() -> Array:
    return (np.arange(2**14) + 0.5) / 2**14


def surprise_draws() -> Array:
    """A fine sample of tanh |N(0,1)|, which is the gain less 1."""
    return np.tanh(np.abs(np.random.default_rng(0).standard_normal(2**17)))


def require_spread(trial: Trial, what: str, found: Array, like: Array) -> None:
    """`found` holds at least DRAWS values that should lie in [0, 1] and be spread as `like` is."""
    found = np.sort(found.ravel())
    low, high = found[0], found[-1]
    trial.require(
        low >= -_SLACK and high <= 1 + _SLACK,
        f"{what} runs from {low:.4g} to {high:.4g}, outside [0, 1]",
    )
    below = np.searchsorted(np.sort(like), found) / len(like)
    stray = np.abs(below - (np.arange(len(found)) + 0.5) / len(found)).max()
    got, wanted = (np.percentile(each, [25, 50, 75]).round(3) for each in (found, like))
    trial.require(stray < _STRAY, f"{what} is wrongly spread: quartiles {got}, not {wanted}")


def require_unrelated(trial: Trial, what: str, first: Array, second: Array) -> None:
    """Over most of DRAWS rows, a correlation of a half is more than ten standard errors from 0."""
    correlation = np.corrcoef(first, second)[0, 1]
    trial.require(
        abs(correlation) < 0.5,
        f"{what} is not drawn for each token: neighbours have a correlation of {correlation:.2f}",
    )
