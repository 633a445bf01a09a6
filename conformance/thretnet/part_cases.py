"""Cases for the parts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Inputs, Pick, check, lengths, normal, part_cases, sizes
from seqconform.conformance.checks.check import Case
from seqconform.conformance.checks.fixtures import Fixtures
from seqconform.conformance.common.drawing import Rng, independent_normal, seeds
from seqconform.conformance.core.scope import fit, pinned_or
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.thretnet.configs import configs
from seqconform.conformance.thretnet.model_cases import LAYOUTS, rows
from seqconform.conformance.thretnet.weights import REGIMES, layer_weights, scales_of
from seqconform.spec.thretnet.banks import BANKS
from seqconform.spec.thretnet.equations.memory import GAMMA, head_norm
from seqconform.spec.thretnet.geometry import (
    HEADS,
    KEY_WIDTH,
    META_WIDTH,
    READ_WIDTH,
    VALUE_WIDTH,
    WIDTH,
)
from seqconform.spec.thretnet.weights import BUTTERFLY_SHAPE, LIFT_SHAPE, REDUCTION_SHAPE

# Batch and length. The maps see only their product, which lands beside common tile sizes.
_SIZES = ((1, 1), (2, 3), (1, 17), (3, 11), (5, 13), (2, 1), (1, 257))
_FEW = ((1, 1), (2, 3), (3, 11))
_BATCHES = (1, 2, 3)
_BANK = (HEADS, KEY_WIDTH, VALUE_WIDTH)
_MAGNITUDES = (1.0, 1e-4, 1e3)
_DELTAS = (0.15, 0.01, 0.5, 1e-4, 0.0)  # training starts from the last
_AT_LIFT_EPSILON = 1e-6

# A row's first position. The late ones pass what bfloat16, float16 and a table of angles hold.
LATE_STARTS = (255, 600, 2049, 70_000)
EARLY_STARTS = (0, 1, 7, 30)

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

# A length just past each common chunk size, and one of several chunks.
LENGTHS = (1, 2, 3, 9, 16, 17, 33, 64, 65, 129, 128, 257, 300, 520)
SHORT = (1, 2, 3, 9, 17, 33, 70)
_LONGEST_IN_A_BATCH = 129
_READ_SIZES = (1.0, 3e-3, 1e-5, 1e3)  # the second is where the head norm's epsilon bites


def _positions(rng: Rng, batch: int, length: int, start: int) -> Array:
    """Clocks that are consecutive within a row. The first row's begins at `start`."""
    return start + np.arange(batch)[:, None] * rng.integers(1, 4) + np.arange(length)


@part_cases
def shock_cases(pick: Pick, rng: Rng, few: bool = False) -> Inputs:
    size, magnitude = pick(sizes("B T", _FEW if few else _SIZES)), pick(_MAGNITUDES)
    spread = pick((0.3, 2.0, 1e-4, 0.0))  # at 2, some factors are negative
    x, offset = normal(rng, (*size, WIDTH), magnitude), normal(rng, [WIDTH], magnitude * spread)
    return {"x": x, "offset": offset, "scale": normal(rng, [WIDTH], spread)}


@part_cases
def _with_delta(pick: Pick, rng: Rng, width: int, shape: list[int], few: bool = False) -> Inputs:
    x = normal(rng, (*pick(sizes("B T", _FEW if few else _SIZES)), width), pick(_MAGNITUDES))
    return {"x": x, "delta": normal(rng, shape, pinned_or("deltas", pick(_DELTAS)))}


butterfly_cases = partial(_with_delta, WIDTH, BUTTERFLY_SHAPE)
reduction_cases = partial(_with_delta, READ_WIDTH, REDUCTION_SHAPE)


@part_cases
def lift_cases(pick: Pick, rng: Rng, few: bool = False, at_epsilon: bool = True) -> Inputs:
    regimes = [(norm, each) for each in _MAGNITUDES for norm in ("rescaled", "at_init")]
    lift_norm, magnitude = pick(
        [*regimes, ("rescaled", _AT_LIFT_EPSILON)] if at_epsilon else regimes
    )
    x = normal(rng, (*pick(sizes("B T", _FEW if few else _SIZES)), WIDTH), magnitude)
    if magnitude == _AT_LIFT_EPSILON:
        x.reshape(-1, *LIFT_SHAPE[::2])[:, ::5] = 0  # every fifth group of four
    return {
        "x": x,
        "delta": normal(rng, LIFT_SHAPE, pinned_or("deltas", pick(_DELTAS))),
        "lift_norm": fit("lift_norm", lift_norm),
    }


@part_cases
def class_phase_cases(pick: Pick, rng: Rng, few: bool = False, blank: bool = False) -> Inputs:
    """With `blank`, the last of several tokens has no class scores at all."""
    batch, length = pick(sizes("B T", _FEW if few else _SIZES))
    classes = pick(sizes("C", (12, 13, 37)))
    x = normal(rng, (batch, length, WIDTH), pick(_MAGNITUDES))
    if blank and batch * length > 1:
        x[-1, -1] = 0
    start = pick(EARLY_STARTS if few else EARLY_STARTS + LATE_STARTS)
    return {
        "x": x,
        "positions": _positions(rng, batch, length, start),
        "classifier": normal(rng, (classes, WIDTH), 0.02),
        "table": normal(rng, (classes, WIDTH)),
        "direction": pick((1, -1)),
    }


def sequence(
    pick: Pick, rng: Rng, among: Sequence[int] = LENGTHS, regimes: Sequence[str] = ()
) -> Inputs:
    batch, length = pick(sizes("B", _BATCHES)), pick(sizes("T", among))
    product, value, alike = _SCORE_REGIMES[pick(regimes or list(_SCORE_REGIMES), "scores")]
    shape = (batch if length <= _LONGEST_IN_A_BATCH else fit("B", 1), HEADS, length)
    shared = np.sign(normal(rng, (*shape[:2], 1, KEY_WIDTH))) * alike
    q, k = (shared + normal(rng, (*shape, KEY_WIDTH), 1 - alike) for _ in range(2))
    q, k = q * within_range(product), k / (KEY_WIDTH if alike else KEY_WIDTH**0.5)
    return {"q": q, "k": k, "v": normal(rng, (*shape, VALUE_WIDTH), value)}


sequence_cases = part_cases(sequence)


@part_cases
def continuation_cases(pick: Pick, rng: Rng, among: Sequence[int] = LENGTHS) -> Inputs:
    """A sequence and its bank. The rows of a batch have written different numbers of tokens."""
    inputs = sequence(pick, rng, among)
    written = pick(((3, 0, 40), (0, 0, 0), (5000, 1, 2), (1, 300, 0)))
    tokens = np.resize(written, len(inputs["q"])) * rng.integers(1, 9)
    state = normal(rng, (len(tokens), *_BANK), float(inputs["k"].std() * inputs["v"].std()))
    state[tokens == 0] = 0
    return inputs | {"state": state, "count": (1 - GAMMA ** tokens[:, None]) / (1 - GAMMA)}


@part_cases
def frozen_cases(pick: Pick, rng: Rng) -> Inputs:
    q = normal(rng, (pick(sizes("B", _BATCHES)), HEADS, pick(sizes("T", SHORT)), KEY_WIDTH))
    return {"q": q, "state": normal(rng, (len(q), *_BANK), pinned_or("reads", pick(_READ_SIZES)))}


def _reads(rng: Rng, shape: Sequence[int], magnitude: float) -> Array:
    """Reads of unequal sizes and with a mean. Of those that epsilon dominates, some are zero."""
    scales = within_range(magnitude) * 4 ** rng.uniform(-1, 1, (*shape, 1))
    if magnitude == min(_READ_SIZES):
        scales[..., ::3, :] *= rng.integers(0, 2, scales[..., ::3, :].shape)
    return ((normal(rng, (*shape, VALUE_WIDTH)) + 0.3) * scales).astype(np.float32)


@part_cases
def head_norm_cases(pick: Pick, rng: Rng) -> Inputs:
    shape = pick(sizes("B", _BATCHES)), HEADS, pick(sizes("T", SHORT))
    return {"read": _reads(rng, shape, pinned_or("reads", pick(_READ_SIZES)))}


@part_cases
def selection_cases(pick: Pick, rng: Rng, sharpness: Sequence[float] = (1.0, 0.1, 4.0)) -> Inputs:
    """`sharpness` is the size of the meta scores."""
    shape = pick(sizes("B", _BATCHES)), pick(lengths(17)), pick(sizes("N", (3, 2, 1)))
    magnitude = pinned_or("reads", pick(_READ_SIZES))
    always = rng.integers(shape[2], size=(*shape[:2], 1)) == np.arange(shape[2])
    reads = _reads(rng, (*shape, HEADS), magnitude)
    if magnitude == min(_READ_SIZES):
        reads[:, 1::2, 0] = 0  # a bank that says nothing still has a share
    return {
        "reads": reads,
        "visible": always | (rng.random(shape) < 0.7),
        "query": normal(rng, (*shape[:2], META_WIDTH), pick(sharpness) / rms(head_norm(reads))),
        "meta_key": normal(rng, (META_WIDTH, READ_WIDTH), READ_WIDTH**-0.5),
    }


@part_cases
def region_cases(pick: Pick, rng: Rng) -> Inputs:
    config, layouts = pick(configs()), rng.permutation(LAYOUTS).tolist()
    return {"config": config, "tokens": rows(rng, config, layouts, pick((8, 1, 2, 3, 33, 300)))}


FORMS = ("parallel", "recurrent")
# A regime and the first position.
ORDINARY = tuple(zip(2 * ("at epsilon", "above epsilon"), EARLY_STARTS, strict=True))
FEW = ((2, 3), (1, 5), (3, 2))  # batch and length
EACH_BRANCH = tuple((branch, form) for form in FORMS for branch in BANKS)
ONE_FORM_EACH = tuple(zip(BANKS, 2 * FORMS, strict=True))


@st.composite
def cell_cases(
    draw: st.DrawFn,
    runs: Sequence[tuple[str, str]] = EACH_BRANCH,
    settings: Sequence[tuple[str, int]] = ORDINARY,
    shapes: Sequence[tuple[int, int]] = FEW,
) -> Case:
    """A `call`, which `cell_inputs` fills in. `runs` are pairs of a branch and a form."""
    (branch, form), (batch, length) = draw(st.sampled_from(runs)), draw(sizes("B T", shapes))
    regime, start = draw(st.sampled_from(settings))
    call = {"branch": branch, "form": fit("form", form), "batch": batch, "length": length}
    call |= {"start": start, "regime": regime, "seed": draw(seeds), "config": draw(configs())}
    return {"call": call}


def cell_inputs(call: dict[str, Any]) -> Inputs:
    """Every other bank is present, whether the branch reads it or not."""
    rng, regime = np.random.default_rng([call["seed"], 1]), call["regime"]
    batch, length = call["batch"], call["length"]
    others = [name for name in BANKS if name != call["branch"]]
    written = scales_of(regime).inner ** 2 / KEY_WIDTH**0.5  # the size of a bank's entries
    return {
        "config": call["config"],
        "weights": layer_weights(call["seed"], regime),
        "branch": call["branch"],
        "form": call["form"],
        "x": (independent_normal(rng, (batch, length, WIDTH)) + 0.5) * REGIMES[regime].update,
        "positions": _positions(rng, batch, length, call["start"]),
        "banks": {name: independent_normal(rng, (batch, *_BANK), written) for name in others},
    }


# A cell's case stores only its `call`, since the weights would make a large file.
CELL_FIXTURES = Fixtures(
    {
        "inputs": cell_inputs,
        "others": lambda call: cell_inputs(call | {"seed": call["seed"] + 1}),
        "seed": lambda call: call["seed"],
    }
)
cell_check = partial(check, examples=4, simplest=False, fixtures=CELL_FIXTURES)
