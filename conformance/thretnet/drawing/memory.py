"""Arguments of retention, of the head norm, and of the selection among banks."""

from collections.abc import Sequence

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import lengths, normal
from conformance.harness.comparator import rms
from conformance.thretnet.drawing.arguments import Arguments, Recipe, batches
from spec.tensor import Array
from spec.thretnet.equations.memory import GAMMA, head_norm
from spec.thretnet.geometry import HEADS, KEY_WIDTH, META_WIDTH, READ_WIDTH, VALUE_WIDTH

# Per regime: the size of a query-key product, the size of a value, and how alike the keys are.
# Keys that are alike point along the queries too, so that every score has one sign.
REGIMES = {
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


def sequence_arguments(rng: np.random.Generator, batch: int, length: int, regime: str) -> Arguments:
    product, value, alike = REGIMES[regime]
    shape = (batch, HEADS, length)
    shared = np.sign(normal(rng, (batch, HEADS, 1, KEY_WIDTH))) * alike
    q, k = (shared + normal(rng, (*shape, KEY_WIDTH), 1 - alike) for _ in range(2))
    spread = KEY_WIDTH if alike else KEY_WIDTH**0.5
    return {"q": q * product, "k": k / spread, "v": normal(rng, (*shape, VALUE_WIDTH), value)}


@st.composite
def sequences(
    draw: st.DrawFn,
    length_of: st.SearchStrategy[int] = LENGTHS,
    regimes: Sequence[str] = tuple(REGIMES),
) -> Recipe:
    batch, length, regime = draw(batches), draw(length_of), draw(st.sampled_from(regimes))
    batch = batch if length <= _LONGEST_IN_A_BATCH else 1
    return lambda rng: sequence_arguments(rng, batch, length, regime)


def empty_bank(batch: int) -> Arguments:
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

    def recipe(rng: np.random.Generator) -> Arguments:
        arguments = sequence(rng)
        tokens = written[: len(arguments["q"])] * rng.integers(1, 9)
        size = float(arguments["k"].std() * arguments["v"].std())
        state = normal(rng, (len(tokens), HEADS, KEY_WIDTH, VALUE_WIDTH), size)
        state[tokens == 0] = 0
        return arguments | {"state": state, "count": count_of(tokens)}

    return recipe


@st.composite
def frozen_reads(draw: st.DrawFn) -> Recipe:
    batch, length = draw(batches), draw(SHORT)
    magnitude = draw(st.sampled_from(_READ_SIZES))
    return lambda rng: {
        "q": normal(rng, (batch, HEADS, length, KEY_WIDTH)),
        "state": normal(rng, (batch, HEADS, KEY_WIDTH, VALUE_WIDTH), magnitude),
    }


def _reads(rng: np.random.Generator, shape: Sequence[int], magnitude: float) -> Array:
    """Reads of unequal sizes and with a mean. Of those that epsilon dominates, some are zero."""
    sizes = magnitude * 4 ** rng.uniform(-1, 1, (*shape, 1))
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
    magnitude, sharp = draw(st.sampled_from(_READ_SIZES)), draw(st.sampled_from(sharpness))

    def recipe(rng: np.random.Generator) -> Arguments:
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
