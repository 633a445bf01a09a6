"""The differential readout."""

import numpy as np

from conformance.harness.check import check
from conformance.harness.comparator import rms
from conformance.harness.trial import Trial
from conformance.prisme import limits
from conformance.prisme.cases.parts import readout_cases
from conformance.prisme.parts import READOUT, Inputs

AXES = "B T d"


def _term_size(inputs: Inputs) -> float:
    """About the size of U r(S). Δ is the difference of two such terms, and inherits their error."""
    weight = inputs["weights"]["readout.out_proj.weight"]
    return rms(weight) * weight.shape[1] ** 0.5 * rms(inputs["final"]) / 2


@check("prisme.readout.formula", readout_cases(), examples=16)
def test_formula(trial: Trial, inputs: Inputs) -> None:
    expected = READOUT.expected(inputs)

    def floor() -> float:
        return max(_term_size(inputs), expected.floor()())

    trial.close("Δ", READOUT.call(trial, inputs), expected.results[0], limits.READOUT, AXES, floor)


@check("prisme.readout.differential", readout_cases(sharpness=(1.0,)), examples=7)
def test_differential(trial: Trial, inputs: Inputs) -> None:
    initial, final, size = inputs["initial"], inputs["final"], _term_size(inputs)
    forth = READOUT.call(trial, inputs)
    back = READOUT.call(trial, inputs, initial=final, final=initial)
    trial.close("with the change undone, Δ", back, -forth, limits.READOUT, AXES, size)
    still = READOUT.call(trial, inputs, initial=final)
    trial.close("with no change, Δ", still, np.zeros_like(still), limits.READOUT, AXES, size)
