"""Arguments of the maps that act on each position alone."""

from collections.abc import Sequence

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import normal
from conformance.thretnet.drawing.arguments import Arguments, Recipe
from spec.thretnet.geometry import GROUPS, RADIX, READ_WIDTH, WIDTH
from spec.thretnet.weights import BUTTERFLY_SHAPE, LIFT_SHAPE, REDUCTION_SHAPE

# Batch and length. These maps see only their product, which lands beside the usual tile sizes.
_SIZES = st.sampled_from(((1, 1), (2, 3), (1, 17), (3, 11), (5, 13), (2, 1), (1, 257)))
_FEW = st.sampled_from(((1, 1), (2, 3), (3, 11)))
_MAGNITUDES = (1.0, 1e-4, 1e3)
_DELTAS = st.sampled_from((0.15, 0.01, 0.5, 1e-4, 0.0))  # training starts from the last
_AT_LIFT_EPSILON = 1e-6

# A row's first position. The late ones pass what bfloat16, float16 and a table of angles hold.
LATE_STARTS = (255, 600, 2049, 70_000)
EARLY_STARTS = (0, 1, 7, 30)


def positions(rng: np.random.Generator, batch: int, length: int, start: int) -> np.ndarray:
    """Clocks that are consecutive within a row. The first row's begins at `start`."""
    starts = start + np.arange(batch) * rng.integers(1, 4)
    return starts[:, None] + np.arange(length)


@st.composite
def shocks(draw: st.DrawFn, *, few: bool = False) -> Recipe:
    size, magnitude = draw(_FEW if few else _SIZES), draw(st.sampled_from(_MAGNITUDES))
    spread = draw(st.sampled_from((0.3, 2.0, 1e-4, 0.0)))  # at 2, some factors are negative
    return lambda rng: {
        "x": normal(rng, (*size, WIDTH), magnitude),
        "offset": normal(rng, (WIDTH,), magnitude * spread),
        "scale": normal(rng, (WIDTH,), spread),
    }


@st.composite
def _with_delta(draw: st.DrawFn, width: int, shape: Sequence[int], few: bool) -> Recipe:
    size, magnitude = draw(_FEW if few else _SIZES), draw(st.sampled_from(_MAGNITUDES))
    spread = draw(_DELTAS)
    return lambda rng: {
        "x": normal(rng, (*size, width), magnitude),
        "delta": normal(rng, shape, spread),
    }


def butterflies(*, few: bool = False) -> st.SearchStrategy[Recipe]:
    return _with_delta(WIDTH, BUTTERFLY_SHAPE, few)


def reductions(*, few: bool = False) -> st.SearchStrategy[Recipe]:
    return _with_delta(READ_WIDTH, REDUCTION_SHAPE, few)


@st.composite
def lifts(draw: st.DrawFn, *, few: bool = False, at_epsilon: bool = True) -> Recipe:
    size, spread = draw(_FEW if few else _SIZES), draw(_DELTAS)
    regimes = [(norm, each) for each in _MAGNITUDES for norm in ("rescaled", "at_init")]
    lift_norm, magnitude = draw(
        st.sampled_from(regimes + [("rescaled", _AT_LIFT_EPSILON)] * at_epsilon)
    )

    def recipe(rng: np.random.Generator) -> Arguments:
        fours = normal(rng, (*size, GROUPS, RADIX), magnitude)
        if magnitude == _AT_LIFT_EPSILON:
            fours[..., ::5, :] = 0
        delta = normal(rng, LIFT_SHAPE, spread)
        return {"x": fours.reshape(*size, WIDTH), "delta": delta, "lift_norm": lift_norm}

    return recipe


@st.composite
def class_phases(draw: st.DrawFn, *, few: bool = False, blank: bool = False) -> Recipe:
    """With `blank`, the last of several tokens has no class scores at all."""
    size, classes = draw(_FEW if few else _SIZES), draw(st.sampled_from((12, 13, 37)))
    magnitude, direction = draw(st.sampled_from(_MAGNITUDES)), draw(st.sampled_from((1, -1)))
    start = draw(st.sampled_from(EARLY_STARTS if few else EARLY_STARTS + LATE_STARTS))

    def recipe(rng: np.random.Generator) -> Arguments:
        x = normal(rng, (*size, WIDTH), magnitude)
        if blank and size != (1, 1):
            x[-1, -1] = 0
        return {
            "x": x,
            "positions": positions(rng, *size, start),
            "classifier": normal(rng, (classes, WIDTH), 0.02),
            "table": normal(rng, (classes, WIDTH)),
            "direction": direction,
        }

    return recipe
