"""Class-phase attention."""

import numpy as np

from seqconform import Inputs, Trial, check
from seqconform.conformance.common.effects import require_moved
from seqconform.conformance.thretnet.part_cases import class_phase_cases
from seqconform.conformance.thretnet.parts import CLASS_PHASE
from seqconform.spec.maths import length


@check("thretnet.class-phase.unit", class_phase_cases(), examples=7)
def test_unit(trial: Trial, inputs: Inputs) -> None:
    _, coefficients = CLASS_PHASE.call(trial, inputs)
    oracle = CLASS_PHASE.oracle(inputs)[1].map(length)
    trial.close("the coefficients' length", length(coefficients), oracle, "B T 1")


@check("thretnet.class-phase.rotation", class_phase_cases(few=True), examples=8)
def test_rotation(trial: Trial, inputs: Inputs) -> None:
    later = inputs | {"positions": inputs["positions"] + 5}
    opposite = later | {"direction": -later["direction"]}
    vectors = []
    for each in (inputs, later, opposite):
        vector, coefficients = CLASS_PHASE.call(trial, each)
        blend = coefficients.astype(np.float64) @ each["table"]
        oracle = CLASS_PHASE.oracle(each)[0].map(length)
        trial.agree("the rotated blend's length", length(vector), length(blend), oracle, "B T 1")
        vectors.append(vector)
    require_moved(trial, vectors[1], vectors[0], "the blend does not turn with the clock")
    require_moved(trial, vectors[2], vectors[1], "the blend does not turn with the direction")


@check("thretnet.class-phase.equation", class_phase_cases(blank=True), examples=16)
def test_equation(trial: Trial, inputs: Inputs) -> None:
    CLASS_PHASE.require_equation(trial, inputs)
