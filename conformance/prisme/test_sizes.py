"""The model at production sizes, and in a server's hands."""

from seqconform.conformance.common.model_checks import on_every_route
from seqconform.conformance.prisme import ladders
from seqconform.conformance.prisme.fixtures import model_check
from seqconform.conformance.prisme.model import EQUATIONS
from seqconform.conformance.prisme.model_cases import model_cases

test_sizes = model_check(
    "prisme.model.sizes", model_cases(), examples=0, always=ladders.model_sizes
)(on_every_route(EQUATIONS))
test_serving = model_check.serving("prisme", ladders.WALKS, ladders.SCENARIOS, examples=2, turns=15)
