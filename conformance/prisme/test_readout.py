"""The differential readout."""

import numpy as np

from seqconform import Inputs, Trial, check
from seqconform.conformance.prisme.part_cases import readout_cases
from seqconform.conformance.prisme.parts import READOUT

AXES = "B T d"


@check("prisme.readout.formula", readout_cases(), examples=16)
def test_formula(trial: Trial, inputs: Inputs) -> None:
    READOUT.require_equation(trial, inputs)


@check("prisme.readout.differential", readout_cases(sharpness=(1.0,)), examples=7)
def test_differential(trial: Trial, inputs: Inputs) -> None:
    initial, final, oracle = inputs["initial"], inputs["final"], READOUT.oracle(inputs)
    forth = READOUT.call(trial, inputs)
    back = READOUT.call(trial, inputs, initial=final, final=initial)
    trial.agree("with the change undone, Δ", back, -forth, oracle, AXES)
    still = READOUT.call(trial, inputs, initial=final)
    trial.agree("with no change, Δ", still, np.zeros_like(still), oracle, AXES)
