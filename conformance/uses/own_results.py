"""Holds code to its own plain pass, where no equations say how far rounding may move the two apart.

The limit comes from the code itself: its plain pass is run again on inputs that are moved by a
little more than rounding moves them. That is done only once two results differ.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.comparator import COMFORTABLE, Limited, rms
from seqconform.spec.tensor import Array

_SAMPLES = 5  # so many that a choice at a near-tie is all but sure to fall both ways
_HOPELESS = 50  # limits: near-ties are so rare in float32 that three samples will then do
_MOST_JOSTLE = 2.0**-5
_PERIOD = 4093  # of the noise, which is dear to draw for millions of weights
_SUM = 16  # as in the comparator


class Quantity(NamedTuple):
    values: Array
    # A gradient's unit is the size of its variable. Times that, gradients compare with one another.
    unit: float | None = None
    axes: str = ""
    terms: Array | None = None  # of a sum, that of their magnitudes, which sets its rounding

    @property
    def magnitudes(self) -> Array:
        return self.values if self.terms is None else self.terms


Outcome: TypeAlias = Mapping[str, Quantity]
"""Results and gradients, each by the words that a message uses for it."""

Expected: TypeAlias = Callable[[int], Outcome]
"""For sample 0, the outcome of a plain pass. For a later sample, that on `jostled` inputs."""


def _step() -> float:
    declared = precision.current()
    return declared.least_error * (8 if declared.name == "float32" else 2)


def shrunk(array: Array, share: float, seed: int) -> Array:
    """Each value, less up to this share of it. So a gate stays in its range, and ties stay tied."""
    noise = np.random.default_rng(seed).random(_PERIOD, np.float32)
    return array * np.resize(1 - np.float32(share) * noise, array.shape)


def jostled(array: Array, sample: int, chooses: bool = False) -> Array:
    """Coarse rounding flips the choices of code that `chooses`, so its later samples move more."""
    share = _step()
    if chooses and precision.current().name != "float32":
        share = min(share * 2 ** max(sample - 2, 0), _MOST_JOSTLE)
    return shrunk(array, share, sample) if sample else array


def added(*terms: Quantity) -> Quantity:
    values = np.array([each.values for each in terms])
    return terms[0]._replace(values=values.sum(0), terms=np.abs(values).sum(0))


def total(*outcomes: Outcome) -> Outcome:
    """The sum of the gradients."""
    gradients = [name for name, each in outcomes[0].items() if each.unit is not None]
    return {name: added(*(each[name] for each in outcomes)) for name in gradients}


def require_like(trial: Trial, found: Outcome, expected: Expected) -> None:
    """Each quantity that `found` has must be the expected one."""
    plain = expected(0)
    shared = [name for name in found if name in plain]
    differing = [x for x in shared if not np.array_equal(found[x].values, plain[x].values)]
    trial.note_judged(any(plain[name].values.any() for name in shared if name not in differing))
    if not differing:
        return
    sizes = {name: rms(x.magnitudes) * x.unit for name, x in plain.items() if x.unit is not None}
    greatest = max(sizes.values(), default=0.0)
    in_float32 = precision.current().name == "float32"
    for name in differing:
        actual, wanted, unit = found[name].values, plain[name].values, plain[name].unit
        errors = np.full(2, np.inf)
        if actual.shape == wanted.shape:
            masked = np.isinf(wanted) & (actual == wanted)
            actual, wanted = np.where(masked, 0, actual), np.where(masked, 0, wanted)
            errors = _sizes(actual - wanted)
        # A gradient that should be zero holds the rounding of larger ones, and shows nothing.
        size = np.maximum(
            _sizes(_finite(plain[name].magnitudes)), greatest / unit / _SUM if unit else 0
        )
        telling = unit is None or (sizes[name] == greatest and plain[name].terms is None)
        for sampled, limits in enumerate(_limits(name, size, expected)):
            hopeless = sampled > 1 and in_float32 and (errors > _HOPELESS * limits).all()
            if (errors <= COMFORTABLE * limits).all() or hopeless or not np.isfinite(errors).all():
                break
        limited = Limited(wanted if telling else np.zeros(1), *limits)
        trial.agree(name, actual, wanted, limited, plain[name].axes)


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0)


def _sizes(array: Array) -> Array:
    return np.array([np.abs(array).max(initial=0.0), rms(array)])


def _limits(name: str, size: Array, expected: Expected) -> Iterator[Array]:
    """On the largest error and on the RMS error. Each further sample can only widen them."""
    declared = precision.current()
    share = _step() if declared.name == "float32" else declared.least_error
    errors = np.maximum(share * size, _SUM * declared.underflow)
    yield declared.multiple * errors
    # The samples are compared with one another, since a fault may by now have spoilt them all.
    for sample in range(2, _SAMPLES + 1):
        moved = expected(sample)[name].values - expected(1)[name].values
        errors = np.maximum(errors, _sizes(_finite(moved)))
        yield declared.multiple * errors
