"""The chunks that stand in for the equations on a large case give their results."""

import numpy as np
import pytest

from seqconform.conformance.common.sizes import pinned
from seqconform.conformance.gdn import gate_cases as gates
from seqconform.conformance.gdn.part_cases import scan_cases
from seqconform.conformance.gdn.parts import SCAN
from seqconform.conformance.numerics.oracle import widened
from seqconform.spec.departure import replaced
from seqconform.spec.gdn import equations
from seqconform.spec.gdn.rearranged import quick_scan
from tests.drawn import drawn

LARGE = {"B": 1, "T": 270, "H": 1, "group": 2, "K": 64, "V": 64}
DECAYS = (*gates.MILD_DECAYS, *gates.STRONG_DECAYS, *gates.STEEPEST_DECAYS, *gates.OVERFLOWS)


def arguments(**regime):
    cases = drawn(pinned(scan_cases(), **LARGE, state="given", **regime), 2, str(regime))
    return list(widened(cases[-1]["inputs"]).values())


@pytest.mark.parametrize("decay", dict.fromkeys(DECAYS))
@pytest.mark.parametrize(("beta", "keys"), [("inside", "random"), ("two", "near-parallel")])
def test_results_and_derivatives_agree_far_within_float32(decay, beta, keys):
    rng = np.random.default_rng(0)
    given = [
        x + 2.0**-30 * 1j * rng.standard_normal(x.shape) * np.isfinite(x)
        for x in arguments(decay=decay, beta=beta, keys=keys)
    ]
    for found, wanted in zip(quick_scan(*given), equations.scan(*given), strict=True):
        assert not np.array_equal(found, wanted)  # or it took no chunks
        for part in (np.real, np.imag):
            assert np.abs(part(found - wanted)).max() <= 1e-8 * np.abs(part(wanted)).max()


def test_a_departure_from_the_equations_is_followed():
    given = arguments(decay="mild")
    with replaced({equations.faded: lambda right, log_decay, state: state}):
        assert np.array_equal(SCAN.equation(*given)[0], equations.scan(*given)[0])
