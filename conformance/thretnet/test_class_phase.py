"""Class-phase attention."""

import numpy as np

from conformance.common.oracle import Expected
from conformance.harness.check import check
from conformance.harness.comparator import rms
from conformance.harness.trial import Trial
from conformance.thretnet import limits
from conformance.thretnet.drawing.arguments import Arguments, cases
from conformance.thretnet.drawing.maps import class_phases
from conformance.thretnet.judging import clock_factor, require_moved
from spec.thretnet.equations.maps import class_phase
from spec.thretnet.operations import CLASS_PHASE


@check("thretnet.class-phase.unit", cases(class_phases()), examples=7, bfloat16=True)
def test_unit(trial: Trial, arguments: Arguments) -> None:
    _, coefficients = trial.call(CLASS_PHASE, *arguments.values())
    length = np.linalg.norm(coefficients, axis=-1)
    trial.close("the coefficients' length", length, np.ones_like(length), limits.MAP, "B T")


@check("thretnet.class-phase.rotation", cases(class_phases(few=True)), examples=8)
def test_rotation(trial: Trial, arguments: Arguments) -> None:
    later = arguments | {"positions": arguments["positions"] + 5}
    opposite = later | {"direction": -later["direction"]}
    vectors = []
    for each in (arguments, later, opposite):
        vector, coefficients = trial.call(CLASS_PHASE, *each.values())
        blend = coefficients.astype(np.float64) @ each["table"]
        length, expected = (np.linalg.norm(x, axis=-1) for x in (vector, blend))
        trial.close("the rotated blend's length", length, expected, limits.MAP, "B T")
        vectors.append(vector)
    require_moved(trial, vectors[1], vectors[0], "the blend does not turn with the clock")
    require_moved(trial, vectors[2], vectors[1], "the blend does not turn with the direction")


@check("thretnet.class-phase.equation", cases(class_phases(blank=True)), examples=16, bfloat16=True)
def test_equation(trial: Trial, arguments: Arguments) -> None:
    vector, coefficients = trial.call(CLASS_PHASE, *arguments.values())
    blend, scores = Expected(class_phase, *arguments.values()).results
    trial.close("a coefficient", coefficients, scores, limits.MAP, "B T C")
    floor = rms(blend) * clock_factor(arguments["positions"], limits.CLOCK_SPAN)
    trial.close("the rotated blend", vector, blend, limits.ROTATION, "B T width", floor)
