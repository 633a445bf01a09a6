"""Retention's decay, and how its forms relate to each other."""

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import seeds, spans, splits
from conformance.common.oracle import Expected, require_results
from conformance.harness.check import Case, check, check_each
from conformance.harness.trial import Trial
from conformance.thretnet import limits
from conformance.thretnet.drawing.arguments import Arguments, cases
from conformance.thretnet.drawing.memory import (
    ONE_SIGN,
    SHORT,
    continuations,
    empty_bank,
    sequences,
)
from spec.maths import in_float64
from spec.operation import Operation
from spec.tensor import Array
from spec.thretnet.equations import memory
from spec.thretnet.geometry import HEADS, KEY_WIDTH, RMS_EPSILON, VALUE_WIDTH
from spec.thretnet.operations import HEAD_NORM, PARALLEL_RETENTION, RECURRENT_RETENTION

AXES = "B H T V"
IMPULSES = st.fixed_dictionaries({"length": st.sampled_from((2, 9, 70, 300)), "seed": seeds})
SEVERAL = st.sampled_from((2, 3, 9, 33, 70))


def _read(trial: Trial, operation: Operation, q: Array, k: Array, v: Array) -> Array:
    if operation == RECURRENT_RETENTION:
        return trial.call(operation, q, k, v, *empty_bank(len(q)).values())[0]
    return trial.call(operation, q, k, v)


def _normed_forms(trial: Trial, q: Array, k: Array, v: Array) -> list[Array]:
    forms = (PARALLEL_RETENTION, RECURRENT_RETENTION)
    return [trial.call(HEAD_NORM, _read(trial, form, q, k, v)) for form in forms]


@check_each(
    {f"thretnet.{form}.decay": IMPULSES for form in ("decayed-sum", "parallel", "recurrent")},
    examples=4,
    bfloat16=True,
)
def test_decay(trial: Trial, length: int, seed: int) -> None:
    """Each value channel gets one impulse. In their ratios, every normaliser cancels."""
    latest = (length - 1) * 7 // 8 + 1
    sources = np.random.default_rng(seed).integers(latest + 1, size=VALUE_WIDTH)
    sources[:2] = latest, 0
    v = np.broadcast_to(np.arange(length)[:, None] == sources, (1, HEADS, length, VALUE_WIDTH))
    k = np.full((1, HEADS, length, KEY_WIDTH), 0.25)
    read = _read(trial, trial.operation, k, k, v.astype(np.float32))[0, :, latest:]
    faded = np.broadcast_to(memory.GAMMA[:, None, None] ** (latest - sources), read.shape)
    what = "an impulse over the latest one"
    trial.close(what, read / read[..., :1], faded, limits.RETENTION, "H read impulse")


@check("thretnet.parallel.direction", cases(sequences()), examples=14, bfloat16=True)
def test_direction(trial: Trial, arguments: Arguments) -> None:
    q, k, v = in_float64(arguments).values()
    read, scores = trial.call(PARALLEL_RETENTION, q, k, v), memory.scores(q, k)
    expected = scores @ v
    size = np.linalg.norm(expected, axis=-1, keepdims=True)
    # The direction of a read that has all but cancelled is decided by rounding.
    terms = np.abs(q).mean() * np.abs(k).mean() * np.abs(v).mean() * KEY_WIDTH
    clear = size > terms / 2
    found = np.where(clear, read / np.linalg.norm(read, axis=-1, keepdims=True), 0)
    trial.close("a read's direction", found, clear * expected / size, limits.RETENTION, AXES)


@st.composite
def _split_cases(draw: st.DrawFn) -> Case:
    case = draw(cases(continuations(SEVERAL)))
    return case | {"pieces": draw(splits(case["arguments"]["q"].shape[2]))}


@check("thretnet.recurrent.split", _split_cases(), examples=12)
def test_split(trial: Trial, arguments: Arguments, pieces: list[int]) -> None:
    q, k, v, *bank = arguments.values()
    reads = []
    for span in spans(pieces):
        read, *bank = trial.call(RECURRENT_RETENTION, *(x[:, :, span] for x in (q, k, v)), *bank)
        reads.append(read)
    results = (np.concatenate(reads, axis=2), *bank)
    expected = Expected(memory.recurrent_retention, *arguments.values())
    require_results(trial, RECURRENT_RETENTION, results, expected, limits.RETENTION)


@check("thretnet.forms.gap", cases(sequences(SHORT, ONE_SIGN)), examples=7)
def test_gap(trial: Trial, arguments: Arguments) -> None:
    """Scores of one sign have the same mass under either published definition."""
    q, k, v = in_float64(arguments).values()
    v = (v * np.sqrt(RMS_EPSILON) / v.std()).astype(np.float32)
    scores = memory.scores(q, k)
    read, mass = scores @ v, memory.score_mass(scores)
    square = np.mean(read**2, axis=-1, keepdims=True)
    gap = read / np.sqrt(square + RMS_EPSILON * mass**2) - read / np.sqrt(square + RMS_EPSILON)
    parallel, recurrent = _normed_forms(trial, q, k, v)
    trial.close("the gap", parallel - recurrent, gap, limits.RETENTION, AXES, floor=1.0)


@check("thretnet.forms.limit", cases(sequences(SHORT, ONE_SIGN)), examples=7)
def test_limit(trial: Trial, arguments: Arguments) -> None:
    """Against values of this size, epsilon is smaller than float32's rounding."""
    q, k, v = arguments.values()
    parallel, recurrent = _normed_forms(trial, q, k, v * (1e3 / v.std()))
    trial.close("for large values, the parallel form", parallel, recurrent, limits.RETENTION, AXES)
