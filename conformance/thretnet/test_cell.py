"""One cell against its equations, and the order of its steps under any faithful reading."""

from typing import Any

import numpy as np

from conformance.common.drawing import normal, rarely
from conformance.common.gradients import require_gradients
from conformance.common.oracle import Expected
from conformance.harness.check import Cases, check, check_each
from conformance.harness.comparator import rms
from conformance.harness.trial import Trial
from conformance.thretnet import limits
from conformance.thretnet.drawing.arguments import Arguments
from conformance.thretnet.drawing.cells import (
    EXTREME,
    FORMS,
    MANY,
    ONE_FORM_EACH,
    cell_arguments,
    cell_cases,
)
from conformance.thretnet.drawing.weights import silenced, zeroed
from conformance.thretnet.judging import clock_factor, holding_detached, require_moved
from conformance.thretnet.oracles import cell_equation
from spec.tensor import Array, Weights
from spec.thretnet.banks import BANKS, BRANCHES
from spec.thretnet.equations.cell import mlp_half, normed, shocked
from spec.thretnet.equations.maps import butterfly
from spec.thretnet.geometry import HEADS, LIFTED, RADIX
from spec.thretnet.operations import CELL

AXES = "B T width"
# Against a stream of this size, no usual layer norm epsilon matters.
STRONG = 4


def _require_equations(trial: Trial, arguments: Arguments) -> None:
    results = trial.call(CELL, *arguments.values())
    expected = Expected(cell_equation, *arguments.values())
    late = clock_factor(arguments["positions"], limits.CELL_CLOCK_SPAN)

    def compare(index: int, name: str, axes: str) -> None:
        wanted, floor = expected.results[index], expected.floor(index)
        least = late * rms(wanted)
        trial.close(name, results[index], wanted, limits.CELL, axes, lambda: late * floor(), least)

    compare(0, "out", AXES)
    compare(1, "state", "B H K V")


def _equation_cases(form: str) -> Cases:
    runs = [(branch, form) for branch in BANKS]
    usual = cell_cases(runs, EXTREME, MANY)
    long = cell_cases(runs, [("at epsilon", 0)], [(1, 200)])  # where the score mass shows
    return rarely(15).flatmap(lambda rare: long if rare else usual)


@check_each(
    {f"thretnet.cell.{form}": _equation_cases(form) for form in FORMS},
    examples=15,
    simplest=False,
)
def test_equations(trial: Trial, call: dict[str, Any]) -> None:
    _require_equations(trial, cell_arguments(call))


@check(
    "thretnet.cell.unwritten-bank",
    cell_cases([(branch, form) for branch in ("R", "F") for form in FORMS]),
    examples=4,
    simplest=False,
)
def test_unwritten_bank(trial: Trial, call: dict[str, Any]) -> None:
    arguments = cell_arguments(call)
    for kept in ((), ("R",), ("P_F",)) if call["branch"] == "F" else ((),):
        banks = {name: arguments["banks"][name] for name in kept}
        _require_equations(trial, arguments | {"banks": banks})
    silent = {name: np.zeros_like(state) for name, state in arguments["banks"].items()}
    _require_equations(trial, arguments | {"banks": silent})  # written, so they keep their shares


@check(
    "thretnet.cell.gradient",
    cell_cases((*ONE_FORM_EACH, ("F", "parallel"))),
    examples=5,
    simplest=False,
)
def test_gradient(trial: Trial, call: dict[str, Any]) -> None:
    arguments, rng = cell_arguments(call), np.random.default_rng(call["seed"])
    weights, banks = arguments["weights"], arguments["banks"]
    held = holding_detached(cell_equation)

    def equation(point: Weights) -> tuple[Array, Array]:
        moved = {"weights": point, "x": point["x"], "banks": {name: point[name] for name in banks}}
        return held(*(arguments | moved).values())

    results = trial.call(CELL, *arguments.values())
    cotangents = [normal(rng, each.shape, 1 / rms(each) / each.size**0.5) for each in results]
    found = trial.gradients(CELL, *arguments.values(), cotangents=cotangents)
    at = {**weights, **banks, "x": arguments["x"]}
    kinds = (("read", "meta"), ("write", "reduction", "output"), ("memory",), ("mlp",))
    groups = [[name for name in weights if name.startswith(kind)] for kind in kinds]
    groups += [list(banks), ["x"]]
    require_gradients(trial, found, equation, at, cotangents, limits.GRADIENT, rng, groups)


def _memory_update(trial: Trial, arguments: Arguments, weights: Weights) -> Array:
    """What steps 1 to 4 add to the stream."""
    out, _ = trial.call(CELL, *(arguments | {"weights": silenced(weights, "mlp_out")}).values())
    return out.astype(np.float64) - arguments["x"]


@check("thretnet.cell.memory-steps", cell_cases(ONE_FORM_EACH), examples=4, simplest=False)
def test_memory_steps(trial: Trial, call: dict[str, Any]) -> None:
    arguments, phase = cell_arguments(call), BRANCHES[call["branch"]].phase
    arguments["x"] *= STRONG
    w, floor = arguments["weights"], rms(arguments["x"])
    update = _memory_update(trial, arguments, w)

    shifted = _memory_update(trial, arguments | {"x": 2 * arguments["x"] - STRONG}, w)
    what = "for a stream that is scaled and shifted, which a layer norm undoes, the update"
    trial.close(what, shifted, update, limits.CELL, AXES, floor)

    folded = zeroed(w, "memory_in") | {
        "memory_norm.weight": w["memory_norm.weight"] * (1 + w[f"memory_in.{phase}.scale"]),
        "memory_norm.bias": shocked(w, "memory_in", phase, w["memory_norm.bias"]),
    }
    what = "with the ingress shock folded into the layer norm before it, the update"
    trial.close(what, _memory_update(trial, arguments, folded), update, limits.CELL, AXES, floor)

    bare = _memory_update(trial, arguments, zeroed(w, "memory_out"))
    what = "against the egress shock of the memory's output, the update"
    trial.close(what, update, shocked(w, "memory_out", phase, bare), limits.CELL, AXES, floor)
    require_moved(trial, bare + arguments["x"], arguments["x"], "the memory adds nothing")


@check("thretnet.cell.mlp-steps", cell_cases(ONE_FORM_EACH), examples=4, simplest=False)
def test_mlp_steps(trial: Trial, call: dict[str, Any]) -> None:
    arguments = cell_arguments(call)
    # The document names no bias. A large update keeps the MLP's errors above the stream's rounding.
    w = zeroed(arguments["weights"], "mlp_up.bias", "mlp_down.bias")
    w["mlp_down.weight"] = 4 * STRONG * w["mlp_down.weight"]
    arguments |= {"weights": w, "x": STRONG * arguments["x"]}
    halfway = arguments["x"] + _memory_update(trial, arguments, w)
    out, _ = trial.call(CELL, *arguments.values())
    expected = mlp_half(w, BRANCHES[call["branch"]].phase, halfway)
    trial.close("given its own result of step 4, out", out, expected, limits.CELL, AXES)


@check("thretnet.cell.output-butterfly", cell_cases(ONE_FORM_EACH), examples=4, simplest=False)
def test_output_butterfly(trial: Trial, call: dict[str, Any]) -> None:
    arguments = cell_arguments(call)
    w = zeroed(arguments["weights"], "memory_out")
    reduced = _memory_update(trial, arguments, zeroed(w, "output"))
    update, expected = _memory_update(trial, arguments, w), butterfly(reduced, w["output"])
    what = "against the butterfly of what the reductions give, the update"
    trial.close(what, update, expected, limits.CELL, AXES, rms(arguments["x"]))


@check(
    "thretnet.cell.written-pair",
    cell_cases(ONE_FORM_EACH, sizes=((2, 1),)),
    examples=4,
    simplest=False,
)
def test_written_pair(trial: Trial, call: dict[str, Any]) -> None:
    """One token at clock 0 leaves k vᵀ, in which an untrained lift has kept each four's norm."""
    arguments, branch = cell_arguments(call), call["branch"]
    w, x = zeroed(arguments["weights"], "lift"), STRONG * arguments["x"]
    arguments |= {"weights": w, "x": x, "positions": np.zeros_like(arguments["positions"])}
    _, state = trial.call(CELL, *arguments.values())
    u = shocked(w, "memory_in", BRANCHES[branch].phase, normed(w, "memory_norm", x.astype(float)))
    key, value = (butterfly(u, w[f"write.{branch}.{part}"]) for part in ("key", "value"))
    fours = np.linalg.norm(value.reshape(len(x), HEADS, 1, -1, RADIX), axis=-1)
    expected = np.abs(key).reshape(len(x), HEADS, -1, 1) * fours
    found = np.linalg.norm(state.astype(np.float64).reshape(*expected.shape, LIFTED), axis=-1)
    what = "up to one factor, a key times the norm of a lifted group"
    trial.close(what, found / rms(found), expected / rms(expected), limits.CELL, "B H K group")
