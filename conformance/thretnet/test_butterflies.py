"""What holds of butterflies, lifts and reductions whichever DCT columns they use."""

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import normal, seeds
from conformance.harness.check import check, check_each
from conformance.harness.comparator import rms
from conformance.harness.trial import Trial
from conformance.thretnet import limits
from conformance.thretnet.drawing import maps
from conformance.thretnet.drawing.arguments import Arguments, cases
from conformance.thretnet.judging import has_moved
from spec.tensor import Array
from spec.thretnet.geometry import GROUPS, RADIX, WIDTH
from spec.thretnet.operations import BUTTERFLY, LIFT
from spec.thretnet.weights import BUTTERFLY_SHAPE


def _groups(x: Array) -> Array:
    return x.astype(np.float64).reshape(*x.shape[:2], GROUPS, -1)


@check("thretnet.butterfly.identity", cases(maps.butterflies()), examples=7)
def test_identity(trial: Trial, arguments: Arguments) -> None:
    out = trial.call(BUTTERFLY, arguments["x"], np.zeros_like(arguments["delta"]))
    trial.same("with zero deltas, an output", out, arguments["x"], "B T width")


@check("thretnet.butterfly.linear", cases(maps.butterflies(few=True), twice=True), examples=9)
def test_linear(trial: Trial, arguments: Arguments, others: Arguments) -> None:
    x, y, delta = arguments["x"], others["x"], arguments["delta"]
    of_x, of_y, mixed = (trial.call(BUTTERFLY, each, delta) for each in (x, y, 3 * x - 2 * y))
    terms, expected = 3 * rms(of_x) + 2 * rms(of_y), 3 * of_x - 2 * of_y
    trial.close("the output for 3x − 2y", mixed, expected, limits.MAP, "B T width", terms)


@check("thretnet.butterfly.reach", st.fixed_dictionaries({"seed": seeds}), examples=2)
def test_reach(trial: Trial, seed: int) -> None:
    # Positive deltas cannot cancel, so a zero is a path that does not exist.
    delta = np.random.default_rng(seed).uniform(0.1, 0.3, BUTTERFLY_SHAPE)
    reached = trial.call(BUTTERFLY, np.eye(WIDTH)[None], delta)[0] > 0
    source, target = np.unravel_index(reached.argmin(), reached.shape)
    trial.require(reached.all(), f"input {source} does not reach output {target}")


@check_each(
    {
        "thretnet.lift.orthonormal": cases(maps.lifts(few=True, at_epsilon=False)),
        "thretnet.reduction.orthonormal": cases(maps.reductions(few=True)),
    },
    examples=6,
)
def test_orthonormal(trial: Trial, arguments: Arguments) -> None:
    untrained = arguments | {"delta": np.zeros_like(arguments["delta"])}
    x = _groups(arguments["x"])
    units = np.tile(np.eye(x.shape[-1]), GROUPS)[None]
    # [group, input, output]
    matrices = _groups(trial.call(trial.operation, *(untrained | {"x": units}).values()))[0]
    matrices = matrices.swapaxes(0, 1)
    gram = matrices @ matrices.mT if trial.operation == LIFT else matrices.mT @ matrices
    identity = np.broadcast_to(np.eye(RADIX), gram.shape)
    trial.close("a product of two basis vectors", gram, identity, limits.MAP, "group i j")
    out = _groups(trial.call(trial.operation, *untrained.values()))
    expected = np.einsum("btgi,gio->btgo", x, matrices)
    trial.close("against its own basis, an output", out, expected, limits.MAP, "B T group i")


@check_each(
    {
        "thretnet.lift.independent": cases(maps.lifts(few=True, at_epsilon=False)),
        "thretnet.reduction.independent": cases(maps.reductions(few=True)),
    },
    examples=6,
)
def test_independent(trial: Trial, arguments: Arguments, seed: int) -> None:
    rng = np.random.default_rng(seed)
    x, delta = arguments["x"], arguments["delta"]
    chosen = rng.permutation(GROUPS) < GROUPS // 2
    in_x, in_delta = np.repeat(chosen, x.shape[-1] // GROUPS), chosen[:, None, None]
    changes = {
        "x": np.where(in_x, normal(rng, x.shape, 3 * rms(x)), x),
        "delta": np.where(in_delta, normal(rng, delta.shape, 0.3), delta),
    }
    before = _groups(trial.call(trial.operation, *arguments.values()))
    for name, changed in changes.items():
        after = _groups(trial.call(trial.operation, *(arguments | {name: changed}).values()))
        what = f"after a change to other groups' {name}, an output"
        trial.close(what, after[:, :, ~chosen], before[:, :, ~chosen], limits.MAP)
        for group in np.flatnonzero(chosen):
            moved = has_moved(after[:, :, group], before[:, :, group])
            trial.require(moved, f"group {group} ignores its own {name}")


@check("thretnet.lift.norm", cases(maps.lifts(at_epsilon=False)), examples=7)
def test_norm(trial: Trial, arguments: Arguments) -> None:
    x = arguments["x"] / rms(arguments["x"])  # far from the rescaling's epsilon
    out = trial.call(LIFT, x, arguments["delta"], "rescaled")
    after, before = (np.linalg.norm(_groups(each), axis=-1) for each in (out, x))
    trial.close("a lifted group's norm", after, before, limits.MAP, "B T group")
