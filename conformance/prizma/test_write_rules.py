"""What each write rule means, apart from the recurrence that defines it."""

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import generators, lengths, normal, unit_rows
from conformance.common.statistics import require_spread
from conformance.harness.check import Case, check
from conformance.harness.comparator import rms
from conformance.harness.oracle import Oracle, widened
from conformance.harness.trial import Trial
from conformance.prizma.part_cases import scan_cases, surprise_draws
from conformance.prizma.parts import SCANS
from spec.prizma.equations import free_energy
from spec.prizma.operations import DELTA_SCAN, SURPRISE_SCAN
from spec.tensor import Array


@check("prizma.delta-scan.free-energy", scan_cases(DELTA_SCAN, longest=1), examples=12)
def test_free_energy(trial: Trial, inputs: dict[str, Array]) -> None:
    _, state = trial.call(DELTA_SCAN, *inputs.values())
    wide = widened(inputs)
    key, value = wide["k"][:, :, 0], wide["v"][:, :, 0]
    decayed = wide["alpha"][..., None] * wide["state"]
    # F is quadratic, so a central difference of any size is exact. It is also a sum over the
    # memory's rows, so a whole column can move at once if each row is scored alone.
    step, slope = rms(value), np.zeros_like(decayed)
    rows, targets = decayed.reshape(-1, 1, 1, key.shape[2]), value.reshape(-1, 1, 1)
    keys = np.repeat(key, value.shape[2], axis=1).reshape(-1, 1, key.shape[2])
    for column, move in enumerate(step * np.eye(key.shape[2])):
        change = free_energy(rows + move, keys, targets) - free_energy(rows - move, keys, targets)
        slope[..., column] = change.reshape(value.shape) / (2 * step)
    descended = decayed - wide["beta"][..., None] * slope
    oracle = SCANS[DELTA_SCAN].oracle(inputs)[1]
    trial.agree("against S − β ∇F, state", state, descended, oracle, "B H V K")


@st.composite
def orthogonal_writes(draw: st.DrawFn) -> Case:
    """Token t writes values[t] to keys[slots[t]], which are orthonormal."""
    length, width = draw(lengths(300, shortest=2)), draw(st.sampled_from((2, 5, 16, 32)))
    rng = draw(generators)
    keys = np.linalg.qr(rng.standard_normal((width, width)))[0].astype(np.float32)
    slots = rng.integers(0, width, length)
    slots[-1] = slots[0]
    return {"keys": keys, "slots": slots, "values": normal(rng, (length, max(3, width // 2)))}


def _require_recall(
    trial: Trial, keys: Array, slots: Array, values: Array, expected: Array, what: str
) -> None:
    """Make the writes at β = α = 1, then read each key while writing nothing."""
    queries = np.concatenate([keys[slots], keys])
    padded = np.concatenate([values, np.zeros_like(values, shape=(len(keys), values.shape[1]))])
    beta = (np.arange(len(queries)) < len(slots)).astype(np.float32)
    empty = np.zeros_like(values, shape=(values.shape[1], len(keys)))
    arguments = [x[None, None] for x in (queries, queries, padded, beta, np.ones_like(beta), empty)]
    out, _ = trial.call(trial.operation, *arguments)
    oracle, reads = Oracle(SCANS[trial.operation].equation, *arguments), np.s_[0, 0, len(slots) :]
    trial.agree(f"against {what}, a read", out[reads], expected, oracle[0][reads], "key V")


@check("prizma.delta-scan.overwrite", orthogonal_writes(), examples=10)
def test_overwrite(trial: Trial, keys: Array, slots: Array, values: Array) -> None:
    latest = np.zeros((len(keys), values.shape[1]))
    for slot, value in zip(slots, values, strict=True):
        latest[slot] = value
    _require_recall(trial, keys, slots, values, latest, "the last value written")


@check("prizma.additive-scan.accumulate", orthogonal_writes(), examples=10)
def test_accumulate(trial: Trial, keys: Array, slots: Array, values: Array) -> None:
    sums = np.zeros((len(keys), values.shape[1]))
    np.add.at(sums, slots, values)
    _require_recall(trial, keys, slots, values, sums, "the sum of the writes")


@st.composite
def repeated_writes(draw: st.DrawFn) -> Case:
    rng = draw(generators)
    return {"key": unit_rows(normal(rng, [4])), "values": normal(rng, (4, 4, 129, 8))}


@check("prizma.surprise-scan.random", repeated_writes(), examples=2, float32_only=True)
def test_random_surprise(trial: Trial, key: Array, values: Array) -> None:
    beta, erase, alpha = (np.full(values.shape[:3], x, np.float32) for x in (0.4, 0.3, 0.9))
    keys = np.broadcast_to(key, (*values.shape[:3], len(key)))
    empty = np.zeros((*values.shape[:2], values.shape[3], len(key)), np.float32)
    arguments = (keys, keys, values, beta, erase, alpha, empty, "random")
    out, state = trial.call(SURPRISE_SCAN, *arguments)
    again, _ = trial.call(SURPRISE_SCAN, *arguments)
    trial.require((again != out).any(), "two calls get the same gains")

    # With one key, each read is the whole memory, so two reads give away the gain between them.
    memory = np.concatenate([out, (state @ key)[:, :, None]], axis=2).astype(float)
    decayed = alpha[..., None] * memory[:, :, :-1]
    write = beta[..., None] * values - erase[..., None] * decayed
    gain = np.sum((memory[:, :, 1:] - decayed) * write, axis=-1) / np.sum(write**2, axis=-1)
    scaled = decayed + gain[..., None] * write
    oracle = Oracle(SCANS[SURPRISE_SCAN].equation, *arguments[:-1], "constant")[0]
    what = "against a write of any gain, the memory"
    trial.agree(what, memory[:, :, 1:], scaled, oracle, "B H T V")
    require_spread(trial, "the gain less 1", gain - 1, surprise_draws())
    for axis, name in enumerate(("rows", "heads", "tokens")):
        alike = np.mean(np.abs(np.diff(gain, axis=axis)) < 1e-4)
        trial.require(alike < 0.1, f"neighbouring {name} get the same gain")
