"""Retention's decay, and how its forms relate to each other."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Inputs, Oracle, Trial, check, check_each
from seqconform.conformance.common.drawing import named, seeds, with_splits
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.thretnet.part_cases import (
    ONE_SIGN,
    SHORT,
    continuation_cases,
    sequence_cases,
)
from seqconform.conformance.thretnet.parts import HEAD_NORM, PARALLEL, PARTS, RECURRENT
from seqconform.conformance.worker.wire import leaves
from seqconform.spec.maths import in_float64
from seqconform.spec.thretnet.equations import memory
from seqconform.spec.thretnet.equations.cell import empty_bank
from seqconform.spec.thretnet.geometry import HEADS, KEY_WIDTH, RMS_EPSILON, VALUE_WIDTH

AXES = "B H T V"
IMPULSES = named(length=st.sampled_from((2, 9, 70, 300)), seed=seeds)
SEVERAL = (2, 3, 9, 33, 70)


def _from_empty(q: Array, k: Array, v: Array) -> Inputs:
    """Inputs that any form of retention can take."""
    return {"q": q, "k": k, "v": v} | empty_bank(len(q))._asdict()


def _normed_forms(trial: Trial, inputs: Inputs) -> tuple[Array, Array, Oracle]:
    """The parallel and the recurrent read after the head norm, and the oracle of the second."""
    inputs = _from_empty(**inputs)
    reads = PARALLEL.call(trial, inputs), RECURRENT.call(trial, inputs)[0]
    parallel, recurrent = (HEAD_NORM.call(trial, {"read": read}) for read in reads)
    return parallel, recurrent, RECURRENT.oracle(inputs)[0].map(memory.head_norm)


@check_each(
    {f"thretnet.{form}.decay": IMPULSES for form in ("decayed-sum", "parallel", "recurrent")},
    examples=4,
)
def test_decay(trial: Trial, length: int, seed: int) -> None:
    """Each value channel gets one impulse. In their ratios, every normaliser cancels."""
    latest = (length - 1) * 7 // 8 + 1
    sources = np.random.default_rng(seed).integers(latest + 1, size=VALUE_WIDTH)
    sources[:2] = latest, 0
    v = np.broadcast_to(np.arange(length)[:, None] == sources, (1, HEADS, length, VALUE_WIDTH))
    k = np.full((1, HEADS, length, KEY_WIDTH), 0.25)
    part, inputs = PARTS[trial.operation], _from_empty(k, k, v.astype(np.float32))

    def ratios(results: Any) -> Array:
        read = leaves(results)[0][0, :, latest:]
        return read / read[..., :1]

    found, oracle = ratios(part.call(trial, inputs)), part.oracle(inputs).map(ratios)
    faded = np.broadcast_to(memory.GAMMA[:, None, None] ** (latest - sources), found.shape)
    trial.agree("an impulse over the latest one", found, faded, oracle, "H read impulse")


@check("thretnet.parallel.direction", sequence_cases(), examples=14)
def test_direction(trial: Trial, inputs: Inputs) -> None:
    # The direction of a read that has all but cancelled is decided by rounding.
    q, k, v = in_float64(inputs).values()
    terms = np.abs(q).mean() * np.abs(k).mean() * np.abs(v).mean() * KEY_WIDTH
    clear = np.linalg.norm(memory.scores(q, k) @ v, axis=-1, keepdims=True) > terms / 2

    def direction(read: Array) -> Array:
        return np.where(clear, read / np.linalg.norm(read, axis=-1, keepdims=True), 0)

    found = direction(PARALLEL.call(trial, inputs))
    trial.close("a read's direction", found, PARALLEL.oracle(inputs).map(direction), AXES)


@check("thretnet.recurrent.split", with_splits(continuation_cases(SEVERAL), "q", 2), examples=12)
def test_split(trial: Trial, inputs: Inputs, pieces: list[int]) -> None:
    results = RECURRENT.in_calls(trial, inputs, pieces)
    RECURRENT.require_results(trial, results, RECURRENT.oracle(inputs))


@check("thretnet.forms.gap", sequence_cases(SHORT, ONE_SIGN), examples=7)
def test_gap(trial: Trial, inputs: Inputs) -> None:
    """Scores of one sign have the same mass under either published definition."""
    q, k, v = in_float64(inputs).values()
    v = (v * np.sqrt(RMS_EPSILON) / v.std()).astype(np.float32)
    scores = memory.scores(q, k)
    read, mass = scores @ v, memory.score_mass(scores)
    square = np.mean(read**2, axis=-1, keepdims=True)
    gap = read / np.sqrt(square + RMS_EPSILON * mass**2) - read / np.sqrt(square + RMS_EPSILON)
    parallel, recurrent, oracle = _normed_forms(trial, inputs | {"v": v})
    trial.agree("the gap", parallel - recurrent, gap, oracle, AXES)


@check("thretnet.forms.limit", sequence_cases(SHORT, ONE_SIGN), examples=7)
def test_limit(trial: Trial, inputs: Inputs) -> None:
    """Against values of this size, epsilon is smaller than float32's rounding."""
    loud = inputs["v"] * (within_range(1e3) / inputs["v"].std())
    parallel, recurrent, oracle = _normed_forms(trial, inputs | {"v": loud})
    trial.agree("for large values, the parallel form", parallel, recurrent, oracle, AXES)
