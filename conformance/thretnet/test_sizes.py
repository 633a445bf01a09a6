"""The model at production sizes, and in a server's hands."""

from seqconform.conformance.common.model_checks import on_every_route
from seqconform.conformance.thretnet import ladders
from seqconform.conformance.thretnet.fixtures import model_check
from seqconform.conformance.thretnet.model import EQUATIONS
from seqconform.conformance.thretnet.model_cases import model_cases

test_sizes = model_check(
    "thretnet.model.sizes", model_cases(), examples=0, simplest=True, always=ladders.model_sizes
)(on_every_route(EQUATIONS))
test_serving = model_check.serving(
    "thretnet", ladders.WALKS, ladders.SCENARIOS, examples=1, turns=3
)
