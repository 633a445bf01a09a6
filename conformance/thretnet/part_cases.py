"""Cases for the parts. `inputs` holds the arguments by name, and `others` more of their shapes."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import lengths, magnitudes, normal, seeds
from conformance.common.part import Inputs
from conformance.harness.check import Case
from conformance.harness.comparator import rms
from conformance.harness.precision import within_range
from conformance.thretnet.configs import configs
from conformance.thretnet.model_cases import LAYOUTS, rows
from conformance.thretnet.weights import REGIMES, bank_size, layer_weights
from spec.tensor import Array
from spec.thretnet.banks import BANKS
from spec.thretnet.equations.memory import GAMMA, head_norm
from spec.thretnet.geometry import (
    GROUPS,
    HEADS,
    KEY_WIDTH,
    META_WIDTH,
    RADIX,
    READ_WIDTH,
    VALUE_WIDTH,
    WIDTH,
)
from spec.thretnet.weights import BUTTERFLY_SHAPE, LIFT_SHAPE, REDUCTION_SHAPE

Recipe: TypeAlias = Callable[[np.random.Generator], Inputs]  # its shapes and regime are fixed
Recipes: TypeAlias = st.SearchStrategy[Recipe]

batches = st.sampled_from((1, 2, 3))


@st.composite
def cases(draw: st.DrawFn, recipes: Recipes, *, twice: bool = False) -> Case:
    """A case also has a `seed` for the check's own use. Only with `twice` are there `others`."""
    recipe, seed = draw(recipes), draw(seeds)
    rng = np.random.default_rng([seed, 1])
    case = {"inputs": recipe(rng), "seed": seed}
    return case | {"others": recipe(rng)} if twice else case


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
    size, magnitude = draw(_FEW if few else _SIZES), draw(magnitudes(*_MAGNITUDES))
    spread = draw(st.sampled_from((0.3, 2.0, 1e-4, 0.0)))  # at 2, some factors are negative
    return lambda rng: {
        "x": normal(rng, (*size, WIDTH), magnitude),
        "offset": normal(rng, (WIDTH,), magnitude * spread),
        "scale": normal(rng, (WIDTH,), spread),
    }


@st.composite
def _with_delta(draw: st.DrawFn, width: int, shape: Sequence[int], few: bool) -> Recipe:
    size, magnitude = draw(_FEW if few else _SIZES), draw(magnitudes(*_MAGNITUDES))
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

    def recipe(rng: np.random.Generator) -> Inputs:
        fours = normal(rng, (*size, GROUPS, RADIX), within_range(magnitude))
        if magnitude == _AT_LIFT_EPSILON:
            fours[..., ::5, :] = 0
        delta = normal(rng, LIFT_SHAPE, spread)
        return {"x": fours.reshape(*size, WIDTH), "delta": delta, "lift_norm": lift_norm}

    return recipe


@st.composite
def class_phases(draw: st.DrawFn, *, few: bool = False, blank: bool = False) -> Recipe:
    """With `blank`, the last of several tokens has no class scores at all."""
    size, classes = draw(_FEW if few else _SIZES), draw(st.sampled_from((12, 13, 37)))
    magnitude, direction = draw(magnitudes(*_MAGNITUDES)), draw(st.sampled_from((1, -1)))
    start = draw(st.sampled_from(EARLY_STARTS if few else EARLY_STARTS + LATE_STARTS))

    def recipe(rng: np.random.Generator) -> Inputs:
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


# Per regime: the size of a query-key product, the size of a value, and how alike the keys are.
# Keys that are alike point along the queries too, so that every score has one sign.
_SCORE_REGIMES = {
    "ordinary": (1.0, 1.0, 0.0),
    "below the least mass": (1e-3, 1.0, 0.0),
    "around the greatest mass": (3e4, 1.0, 0.0),
    "small values": (6.0, 1e-4, 0.0),
    "large values": (0.3, 1e3, 0.0),
    "positive scores": (4.0, 1.0, 0.9),
    "negative scores": (-40.0, 0.01, 0.9),
}
ONE_SIGN = ("positive scores", "negative scores")  # their mass is between the clamp's two ends

# A length just past each usual chunk size, and one of several chunks.
LENGTHS = st.sampled_from((1, 2, 3, 9, 16, 17, 33, 64, 65, 129, 128, 257, 300, 520))
SHORT = st.sampled_from((1, 2, 3, 9, 17, 33, 70))
_LONGEST_IN_A_BATCH = 129
_READ_SIZES = (1.0, 3e-3, 1e-5, 1e3)  # the second is where the head norm's epsilon bites


def sequence_inputs(rng: np.random.Generator, batch: int, length: int, regime: str) -> Inputs:
    product, value, alike = _SCORE_REGIMES[regime]
    product, value = within_range(product), within_range(value)
    shape = (batch, HEADS, length)
    shared = np.sign(normal(rng, (batch, HEADS, 1, KEY_WIDTH))) * alike
    q, k = (shared + normal(rng, (*shape, KEY_WIDTH), 1 - alike) for _ in range(2))
    spread = KEY_WIDTH if alike else KEY_WIDTH**0.5
    return {"q": q * product, "k": k / spread, "v": normal(rng, (*shape, VALUE_WIDTH), value)}


@st.composite
def sequences(
    draw: st.DrawFn,
    length_of: st.SearchStrategy[int] = LENGTHS,
    regimes: Sequence[str] = tuple(_SCORE_REGIMES),
) -> Recipe:
    batch, length, regime = draw(batches), draw(length_of), draw(st.sampled_from(regimes))
    batch = batch if length <= _LONGEST_IN_A_BATCH else 1
    return lambda rng: sequence_inputs(rng, batch, length, regime)


def empty_bank(batch: int) -> Inputs:
    return {
        "state": np.zeros((batch, HEADS, KEY_WIDTH, VALUE_WIDTH), np.float32),
        "count": np.zeros((batch, HEADS), np.float32),
    }


def count_of(tokens: Array) -> Array:
    """The decayed count [B,8] after `tokens` [B] writes."""
    return ((1 - GAMMA ** tokens[:, None]) / (1 - GAMMA)).astype(np.float32)


@st.composite
def continuations(draw: st.DrawFn, length_of: st.SearchStrategy[int] = LENGTHS) -> Recipe:
    """A sequence and its bank. The rows of a batch have written different numbers of tokens."""
    sequence = draw(sequences(length_of))
    written = np.array(draw(st.sampled_from(((3, 0, 40), (0, 0, 0), (5000, 1, 2), (1, 300, 0)))))

    def recipe(rng: np.random.Generator) -> Inputs:
        inputs = sequence(rng)
        tokens = written[: len(inputs["q"])] * rng.integers(1, 9)
        size = float(inputs["k"].std() * inputs["v"].std())
        state = normal(rng, (len(tokens), HEADS, KEY_WIDTH, VALUE_WIDTH), size)
        state[tokens == 0] = 0
        return inputs | {"state": state, "count": count_of(tokens)}

    return recipe


@st.composite
def frozen_reads(draw: st.DrawFn) -> Recipe:
    batch, length = draw(batches), draw(SHORT)
    magnitude = draw(magnitudes(*_READ_SIZES))
    return lambda rng: {
        "q": normal(rng, (batch, HEADS, length, KEY_WIDTH)),
        "state": normal(rng, (batch, HEADS, KEY_WIDTH, VALUE_WIDTH), magnitude),
    }


def _reads(rng: np.random.Generator, shape: Sequence[int], magnitude: float) -> Array:
    """Reads of unequal sizes and with a mean. Of those that epsilon dominates, some are zero."""
    sizes = within_range(magnitude) * 4 ** rng.uniform(-1, 1, (*shape, 1))
    if magnitude == min(_READ_SIZES):
        sizes[..., ::3, :] *= rng.integers(0, 2, sizes[..., ::3, :].shape)
    return ((normal(rng, (*shape, VALUE_WIDTH)) + 0.3) * sizes).astype(np.float32)


@st.composite
def head_norms(draw: st.DrawFn) -> Recipe:
    shape = (draw(batches), HEADS, draw(SHORT))
    magnitude = draw(st.sampled_from(_READ_SIZES))
    return lambda rng: {"read": _reads(rng, shape, magnitude)}


@st.composite
def selections(
    draw: st.DrawFn,
    sharpness: Sequence[float] = (1.0, 0.1, 4.0),
) -> Recipe:
    """`sharpness` is the size of the meta scores."""
    shape = (draw(batches), draw(lengths(17)), draw(st.sampled_from((3, 2, 1))))
    magnitude, sharp = draw(st.sampled_from(_READ_SIZES)), draw(magnitudes(*sharpness))

    def recipe(rng: np.random.Generator) -> Inputs:
        always = rng.integers(shape[2], size=(*shape[:2], 1)) == np.arange(shape[2])
        reads = _reads(rng, (*shape, HEADS), magnitude)
        if magnitude == min(_READ_SIZES):
            reads[:, 1::2, 0] = 0  # a bank that says nothing still has a share
        return {
            "reads": reads,
            "visible": always | (rng.random(shape) < 0.7),
            "query": normal(rng, (*shape[:2], META_WIDTH), sharp / rms(head_norm(reads))),
            "meta_key": normal(rng, (META_WIDTH, READ_WIDTH), READ_WIDTH**-0.5),
        }

    return recipe


# By the part's name in its clauses: inputs that are cheap enough to call many times.
SMALL: dict[str, Recipes] = {
    "shock": shocks(few=True),
    "butterfly": butterflies(few=True),
    "lift": lifts(few=True),
    "reduction": reductions(few=True),
    "class-phase": class_phases(few=True),
    "decayed-sum": sequences(SHORT),
    "parallel": sequences(SHORT),
    "recurrent": continuations(SHORT),
    "frozen": frozen_reads(),
    "head-norm": head_norms(),
    "selection": selections(),
}


@st.composite
def region_inputs(draw: st.DrawFn) -> Recipe:
    config, length = draw(configs()), draw(st.sampled_from((8, 1, 2, 3, 33, 300)))
    return lambda rng: {
        "config": config,
        "tokens": rows(rng, config, rng.permutation(LAYOUTS).tolist(), length),
    }


FORMS = ("parallel", "recurrent")
# A regime and the first position. Late positions widen the limit, so every regime has an early one.
ORDINARY = tuple(zip(2 * ("at epsilon", "above epsilon"), EARLY_STARTS, strict=True))
EXTREME = (*zip(REGIMES, cycle(EARLY_STARTS)), *(("above epsilon", each) for each in LATE_STARTS))
FEW = ((2, 3), (1, 5), (3, 2))  # batch and length
MANY = ((1, 1), (2, 3), (3, 9), (1, 17), (2, 33), (1, 70), (1, 140))
EACH_BRANCH = tuple((branch, form) for form in FORMS for branch in BANKS)
ONE_FORM_EACH = tuple(zip(BANKS, 2 * FORMS, strict=True))


@st.composite
def cell_cases(
    draw: st.DrawFn,
    runs: Sequence[tuple[str, str]] = EACH_BRANCH,
    settings: Sequence[tuple[str, int]] = ORDINARY,
    sizes: Sequence[tuple[int, int]] = FEW,
) -> Case:
    """A `call`, which `cell_inputs` fills in. `runs` are pairs of a branch and a form."""
    (branch, form), (batch, length) = draw(st.sampled_from(runs)), draw(st.sampled_from(sizes))
    regime, start = draw(st.sampled_from(settings))
    call = {
        "branch": branch,
        "form": form,
        "batch": batch,
        "length": length,
        "start": start,
        "regime": regime,
        "seed": draw(seeds),
    }
    return {"call": call | {"config": draw(configs())}}


def cell_inputs(call: dict[str, Any]) -> Inputs:
    """Every other bank is present, whether the branch reads it or not."""
    rng, regime = np.random.default_rng([call["seed"], 1]), call["regime"]
    batch, length = call["batch"], call["length"]
    bank_shape = (batch, HEADS, KEY_WIDTH, VALUE_WIDTH)
    return {
        "config": call["config"],
        "weights": layer_weights(call["seed"], regime),
        "branch": call["branch"],
        "form": call["form"],
        "x": (normal(rng, (batch, length, WIDTH)) + 0.5) * REGIMES[regime].update,
        "positions": positions(rng, batch, length, call["start"]),
        "banks": {
            name: normal(rng, bank_shape, bank_size(regime))
            for name in BANKS
            if name != call["branch"]
        },
    }
