"""What holds of butterflies, lifts and reductions whichever DCT columns they use."""

import numpy as np

from seqconform import Array, Inputs, Oracle, Trial, check, check_each, normal
from seqconform.conformance.common.drawing import named, seeds
from seqconform.conformance.common.effects import has_moved
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.thretnet.part_cases import butterfly_cases, lift_cases, reduction_cases
from seqconform.conformance.thretnet.parts import BUTTERFLY, LIFT, PARTS
from seqconform.spec.thretnet.geometry import GROUPS, LIFTED, RADIX, WIDTH
from seqconform.spec.thretnet.weights import BUTTERFLY_SHAPE


def _groups(x: Array) -> Array:
    return x.astype(np.float64).reshape(*x.shape[:2], GROUPS, -1)


def _norms(x: Array) -> Array:
    return np.linalg.norm(_groups(x), axis=-1)


def _units(inputs: Inputs) -> Array:
    """Token i is unit vector i in every group."""
    return np.tile(np.eye(inputs["x"].shape[-1] // GROUPS), GROUPS)[None]


def _fixed_bases(trial: Trial, inputs: Inputs) -> Array:
    """[group, input, output]: what a lift or a reduction multiplies by at zero delta."""
    untrained = inputs | {"x": _units(inputs), "delta": np.zeros_like(inputs["delta"])}
    return _groups(PARTS[trial.operation].call(trial, untrained))[0].swapaxes(0, 1)


@check("thretnet.butterfly.identity", butterfly_cases(), examples=7)
def test_identity(trial: Trial, inputs: Inputs) -> None:
    out = BUTTERFLY.call(trial, inputs, delta=np.zeros_like(inputs["delta"]))
    trial.same("with zero deltas, an output", out, inputs["x"], "B T width")


@check("thretnet.butterfly.linear", butterfly_cases(few=True, twice=True), examples=9)
def test_linear(trial: Trial, inputs: Inputs, others: Inputs) -> None:
    x, y = inputs["x"], others["x"]
    of_x, of_y, mixed = (BUTTERFLY.call(trial, inputs, x=each) for each in (x, y, 3 * x - 2 * y))
    oracle = BUTTERFLY.oracle(inputs, x=3 * x - 2 * y)
    trial.agree("the output for 3x − 2y", mixed, 3 * of_x - 2 * of_y, oracle, "B T width")


@check("thretnet.butterfly.reach", named(seed=seeds), examples=2)
def test_reach(trial: Trial, seed: int) -> None:
    # Positive deltas cannot cancel, so a zero is a path that does not exist.
    delta = np.random.default_rng(seed).uniform(0.1, 0.3, BUTTERFLY_SHAPE)
    reached = trial.call(BUTTERFLY.operation, np.eye(WIDTH)[None], delta)[0] > 0
    source, target = np.unravel_index(reached.argmin(), reached.shape)
    trial.require(reached.all(), f"input {source} does not reach output {target}")


@check_each(
    {
        "thretnet.lift.orthonormal": lift_cases(few=True, at_epsilon=False),
        "thretnet.reduction.orthonormal": reduction_cases(few=True),
    },
    examples=6,
)
def test_orthonormal(trial: Trial, inputs: Inputs) -> None:
    part, untrained = PARTS[trial.operation], inputs | {"delta": np.zeros_like(inputs["delta"])}
    x, matrices = _groups(inputs["x"]), _fixed_bases(trial, inputs)
    gram = matrices @ matrices.mT if part is LIFT else matrices.mT @ matrices
    identity = np.broadcast_to(np.eye(RADIX), gram.shape)
    oracle = part.oracle(untrained, x=_units(inputs))
    trial.agree("a product of two basis vectors", gram, identity, oracle, "group i j")
    out = _groups(part.call(trial, untrained))
    expected = np.einsum("btgi,gio->btgo", x, matrices)
    what = "against its own basis, an output"
    trial.agree(what, out, expected, part.oracle(untrained), "B T group i")


def _dct_matrices() -> Array:
    """[8,6,6]: the orthonormal DCTs of types I to VIII. Each one's transpose is among them."""
    k, n, last = *np.ogrid[:LIFTED, :LIFTED], LIFTED - 1
    matrices = []
    for period in (last, last + 0.5):  # the even types, and the odd ones
        for k_shift, n_shift in ((0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)):
            odd = period != last
            half = period + (k_shift == n_shift == 0.5 if odd else bool(k_shift or n_shift))
            # A point on an axis of symmetry counts half.
            weight = [
                np.where(np.isin(i, (0, half)), 0.5**0.5, 1) for i in (k + k_shift, n + n_shift)
            ]
            cosines = np.cos(np.pi * (k + k_shift) * (n + n_shift) / half)
            matrices.append(np.sqrt(2 / half) * weight[0] * weight[1] * cosines)
    return np.array(matrices)


def require_dct_vectors(trial: Trial, what: str, vectors: Array) -> None:
    """`vectors` [...,4,6] are four different ones of one DCT, each up to its sign."""
    matrices = _dct_matrices()
    overlaps = np.einsum("...vp,tkp->...tvk", vectors, matrices)
    kind = np.abs(overlaps).max(-1).sum(-1).argmax(-1)
    overlaps = np.take_along_axis(overlaps, kind[..., None, None, None], -3)[..., 0, :, :]
    nearest = np.abs(overlaps).argmax(-1)
    signs = np.where(np.take_along_axis(overlaps, nearest[..., None], -1) < 0, -1, 1)
    expected = signs * matrices[kind[..., None], nearest]
    trial.close(what, vectors, Oracle(lambda each: 1.0 * each, expected))
    trial.require(np.diff(np.sort(nearest)).all(), f"{what} has one vector twice")


@check_each(
    {
        "thretnet.lift.dct": lift_cases(few=True, at_epsilon=False),
        "thretnet.reduction.dct": reduction_cases(few=True),
    },
    examples=2,
)
def test_dct(trial: Trial, inputs: Inputs) -> None:
    matrices = _fixed_bases(trial, inputs)
    vectors = matrices if trial.operation is LIFT.operation else matrices.mT
    require_dct_vectors(trial, "against the nearest DCT vector, a basis", vectors)


@check_each(
    {
        "thretnet.lift.independent": lift_cases(few=True, at_epsilon=False),
        "thretnet.reduction.independent": reduction_cases(few=True),
    },
    examples=6,
)
def test_independent(trial: Trial, inputs: Inputs, seed: int) -> None:
    part, rng = PARTS[trial.operation], np.random.default_rng(seed)
    x, delta = inputs["x"], inputs["delta"]
    chosen = rng.permutation(GROUPS) < GROUPS // 2
    in_x, in_delta = np.repeat(chosen, x.shape[-1] // GROUPS), chosen[:, None, None]
    changes = {
        "x": np.where(in_x, normal(rng, x.shape, 3 * rms(x)), x),
        "delta": np.where(in_delta, normal(rng, delta.shape, 0.3), delta),
    }
    before = _groups(part.call(trial, inputs))
    for name, changed in changes.items():
        after = _groups(part.call(trial, inputs | {name: changed}))
        what = f"after a change to other groups' {name}, an output"
        trial.agree(what, after[:, :, ~chosen], before[:, :, ~chosen], part.oracle(inputs))
        for group in np.flatnonzero(chosen):
            moved = has_moved(after[:, :, group], before[:, :, group])
            trial.require(moved, f"group {group} ignores its own {name}")


@check("thretnet.lift.norm", lift_cases(at_epsilon=False), examples=7)
def test_norm(trial: Trial, inputs: Inputs) -> None:
    x = inputs["x"] / rms(inputs["x"])  # far from the rescaling's epsilon
    inputs = inputs | {"x": x, "lift_norm": "rescaled"}
    out, oracle = LIFT.call(trial, inputs), LIFT.oracle(inputs).map(_norms)
    trial.agree("a lifted group's norm", _norms(out), _norms(x), oracle, "B T group")
