"""The model at production sizes, and in a server's hands."""

from seqconform import lengths
from seqconform.conformance.common.model_checks import on_every_route
from seqconform.conformance.prizma import ladders
from seqconform.conformance.prizma.configs import HONOURED
from seqconform.conformance.prizma.fixtures import model_check
from seqconform.conformance.prizma.model import EQUATIONS
from seqconform.conformance.prizma.model_cases import model_cases

_OVERSHOOTING = model_cases(
    lengths(9, 7), regimes=("open gates",), beta_cap=1.5, surprise_gate=False, **HONOURED
)
test_sizes = model_check(
    "prizma.model.sizes", _OVERSHOOTING, examples=2, always=ladders.model_sizes
)(on_every_route(EQUATIONS))
test_serving = model_check.serving("prizma", ladders.WALKS, ladders.SCENARIOS, examples=4, turns=20)
