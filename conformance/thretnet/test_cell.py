"""One cell against its equations, and the order of its steps under any faithful reading."""

from itertools import cycle

import numpy as np

from seqconform import Array, Inputs, Trial
from seqconform.conformance.checks.check import Cases
from seqconform.conformance.common.drawing import rarely
from seqconform.conformance.common.effects import require_moved
from seqconform.conformance.common.sizes import unfitted
from seqconform.conformance.common.weights import zeroed
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.thretnet.part_cases import (
    EARLY_STARTS,
    FORMS,
    LATE_STARTS,
    ONE_FORM_EACH,
    cell_cases,
    cell_check,
)
from seqconform.conformance.thretnet.parts import CELL
from seqconform.conformance.thretnet.weights import REGIMES, silenced
from seqconform.spec.tensor import Weights
from seqconform.spec.thretnet.banks import BANKS, BRANCHES
from seqconform.spec.thretnet.equations.cell import mlp_half, normed, shocked
from seqconform.spec.thretnet.equations.maps import butterfly
from seqconform.spec.thretnet.geometry import HEADS, LIFTED, RADIX

AXES = "B T width"
# Against a stream of this size, no common layer norm epsilon matters.
STRONG = 4
# Late positions widen the limit, so every regime has an early one.
EXTREME = (*zip(REGIMES, cycle(EARLY_STARTS)), *(("above epsilon", each) for each in LATE_STARTS))
MANY = ((1, 1), (2, 3), (3, 9), (1, 17), (2, 33), (1, 70), (1, 140))  # batch and length
READERS = cell_cases([(branch, form) for branch in ("R", "F") for form in FORMS])


def _equation_cases(form: str) -> Cases:
    runs = [(branch, form) for branch in BANKS]
    short = cell_cases(runs, EXTREME, MANY)
    long = cell_cases(runs, [("at epsilon", 0)], [(1, 200)])  # where the score mass shows
    return rarely(15).flatmap(lambda rare: long if rare else short)


test_parallel, test_recurrent = (
    cell_check(f"thretnet.cell.{form}", _equation_cases(form), examples=15)(CELL.require_equation)
    for form in FORMS
)


@cell_check("thretnet.cell.unwritten-bank", READERS)
def test_unwritten_bank(trial: Trial, inputs: Inputs) -> None:
    for kept in ((), ("R",), ("P_F",)) if inputs["branch"] == "F" else ((),):
        banks = {name: inputs["banks"][name] for name in kept}
        CELL.require_equation(trial, inputs | {"banks": banks})
    silent = {name: np.zeros_like(state) for name, state in inputs["banks"].items()}
    CELL.require_equation(trial, inputs | {"banks": silent})  # written, so they keep their shares


def _memory_update(trial: Trial, inputs: Inputs, weights: Weights) -> Array:
    """What steps 1 to 4 add to the stream."""
    out, _ = CELL.call(trial, inputs | {"weights": silenced(weights, "mlp_out")})
    return out.astype(np.float64) - inputs["x"]


@cell_check("thretnet.cell.memory-steps", cell_cases(ONE_FORM_EACH))
def test_memory_steps(trial: Trial, inputs: Inputs) -> None:
    phase = BRANCHES[inputs["branch"]].phase
    inputs["x"] *= STRONG
    w, oracle = inputs["weights"], CELL.oracle(inputs)[0]
    update = _memory_update(trial, inputs, w)

    shifted = _memory_update(trial, inputs | {"x": 2 * inputs["x"] - STRONG}, w)
    what = "for a stream that is scaled and shifted, which a layer norm undoes, the update"
    trial.agree(what, shifted, update, oracle, AXES)

    folded = zeroed(w, "*memory_in*") | {
        "memory_norm.weight": w["memory_norm.weight"] * (1 + w[f"memory_in.{phase}.scale"]),
        "memory_norm.bias": shocked(w, "memory_in", phase, w["memory_norm.bias"]),
    }
    what = "with the ingress shock folded into the layer norm before it, the update"
    trial.agree(what, _memory_update(trial, inputs, folded), update, oracle, AXES)

    bare = _memory_update(trial, inputs, zeroed(w, "*memory_out*"))
    what = "against the egress shock of the memory's output, the update"
    trial.agree(what, update, shocked(w, "memory_out", phase, bare), oracle, AXES)
    require_moved(trial, bare + inputs["x"], inputs["x"], "the memory adds nothing")


@cell_check("thretnet.cell.mlp-steps", cell_cases(ONE_FORM_EACH))
def test_mlp_steps(trial: Trial, inputs: Inputs) -> None:
    # The document names no bias. A large update keeps the MLP's errors above the stream's rounding.
    w = zeroed(inputs["weights"], "*mlp_up.bias*", "*mlp_down.bias*")
    w["mlp_down.weight"] = 4 * STRONG * w["mlp_down.weight"]
    inputs |= {"weights": w, "x": STRONG * inputs["x"]}
    halfway = inputs["x"] + _memory_update(trial, inputs, w)
    out, _ = CELL.call(trial, inputs)
    expected = mlp_half(w, BRANCHES[inputs["branch"]].phase, halfway)
    trial.agree("given its own result of step 4, out", out, expected, CELL.oracle(inputs)[0], AXES)


@cell_check("thretnet.cell.output-butterfly", READERS)
def test_output_butterfly(trial: Trial, inputs: Inputs) -> None:
    # A value writer may share this butterfly, so its own bank is not read: frozen ones are.
    w = zeroed(inputs["weights"], "*memory_out*", f"read.*.{inputs['branch']}")
    reduced = _memory_update(trial, inputs, zeroed(w, "*output*"))
    update, expected = _memory_update(trial, inputs, w), butterfly(reduced, w["output"])
    what = "against the butterfly of what the reductions give, the update"
    trial.agree(what, update, expected, CELL.oracle(inputs)[0], AXES)


@cell_check(
    "thretnet.cell.written-pair", unfitted(cell_cases(ONE_FORM_EACH, shapes=((2, 1),)), "T")
)
def test_written_pair(trial: Trial, inputs: Inputs) -> None:
    """One token at clock 0 leaves k vᵀ, in which an untrained lift has kept each four's norm."""
    branch = inputs["branch"]
    w, x = zeroed(inputs["weights"], "*lift*"), STRONG * inputs["x"]
    w[f"write.{branch}.value"] = w["output"] = w[f"write.{branch}.key"]  # they may be one tensor
    inputs |= {"weights": w, "x": x, "positions": np.zeros_like(inputs["positions"])}
    _, state = CELL.call(trial, inputs)
    u = shocked(w, "memory_in", BRANCHES[branch].phase, normed(w, "memory_norm", x.astype(float)))
    key, value = (butterfly(u, w[f"write.{branch}.{part}"]) for part in ("key", "value"))
    fours = np.linalg.norm(value.reshape(len(x), HEADS, 1, -1, RADIX), axis=-1)
    expected = np.abs(key).reshape(len(x), HEADS, -1, 1) * fours

    def norms(bank: Array) -> Array:
        found = np.linalg.norm(bank.astype(np.float64).reshape(*expected.shape, LIFTED), axis=-1)
        return found / rms(found)

    oracle = CELL.oracle(inputs)[1].map(norms)
    what = "up to one factor, a key times the norm of a lifted group"
    trial.agree(what, norms(state), expected / rms(expected), oracle, "B H K group")
