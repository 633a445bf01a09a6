"""What each write rule means, apart from the recurrence that defines it."""

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Oracle, Trial, check, lengths, normal, sizes
from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import generators
from seqconform.conformance.core.scope import fit
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.prizma.part_cases import scan_cases
from seqconform.conformance.prizma.parts import SCANS
from seqconform.spec.prizma.equations import free_energy
from seqconform.spec.prizma.operations import DELTA_SCAN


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
    length, width = draw(lengths(300, shortest=2)), draw(sizes("K", (2, 5, 16, 32)))
    rng = draw(generators)
    keys = np.linalg.qr(rng.standard_normal((width, width)))[0].astype(np.float32)
    slots = rng.integers(0, width, length)
    slots[-1] = slots[0]
    return {
        "keys": keys,
        "slots": slots,
        "values": normal(rng, (length, fit("V", max(3, width // 2)))),
    }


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
