"""The derivatives that gradients are held to, against finite differences of the equations."""

import numpy as np
import pytest

from seqconform.conformance.common.gradients import along
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.numerics.precision import is_float_array, stored
from seqconform.conformance.prisme import part_cases as prisme_cases
from seqconform.conformance.prisme import parts as prisme
from seqconform.conformance.prizma import part_cases as prizma_cases
from seqconform.conformance.prizma import parts as prizma
from seqconform.conformance.thretnet import part_cases as thretnet_cases
from seqconform.conformance.thretnet import parts as thretnet
from seqconform.conformance.worker.wire import leaves
from tests.drawn import drawn

# Parallel retention is absent, and the cell with it: its mass is detached on purpose.
PARTS = [
    *((part, prizma_cases.scan_cases(op, longest=9)) for op, part in prizma.SCANS.items()),
    (prizma.FEATURES, prizma_cases.feature_cases()),
    (prizma.WINDOW, prizma_cases.window_cases(longest=17)),
    (prizma.CONV, prizma_cases.conv_cases()),
    (prisme.BANK, prisme_cases.bank_cases(neutral=True)),
    (prisme.EDIT, prisme_cases.edit_cases(shapes=((2, 3),))),
    (prisme.CONTROLLER, prisme_cases.controller_cases(shapes=((2, 3),))),
    (prisme.READOUT, prisme_cases.readout_cases(shapes=((2, 3),))),
    (thretnet.LIFT, thretnet_cases.lift_cases(few=True, at_epsilon=False)),
    (thretnet.CLASS_PHASE, thretnet_cases.class_phase_cases(few=True)),
    (thretnet.SELECTION, thretnet_cases.selection_cases()),
    (thretnet.DECAYED_SUM, thretnet_cases.sequence_cases(thretnet_cases.SHORT)),
]


@pytest.mark.parametrize(("part", "cases"), PARTS, ids=[part.operation.name for part, _ in PARTS])
def test_the_complex_step_is_the_derivative(part, cases):
    rng, step = np.random.default_rng(0), 1e-6
    for case in drawn(cases, 4):
        inputs = widened(stored(case["inputs"]))
        names = [value.name for value in part.operation.inputs]
        at = {name: inputs[name] for name in names if is_float_array(inputs[name])}
        direction = {name: x * rng.standard_normal(x.shape) for name, x in at.items()}

        def equation(point, inputs=inputs):
            return part.equation(*part.arguments(inputs | point))

        above, below = (
            leaves(equation({name: x + sign * step * direction[name] for name, x in at.items()}))
            for sign in (1, -1)
        )
        for found, up, down in zip(along(equation, at, direction).exact, above, below, strict=True):
            kept = np.isfinite(up)
            slope = (up[kept] - down[kept]) / (2 * step)
            assert rms(found.imag[kept] - slope) <= 1e-5 * rms(slope) + 1e-8 * rms(up[kept])
