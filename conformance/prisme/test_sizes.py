"""Each part and the model at production sizes, and the model in a server's hands."""

from seqconform.conformance.checks.check import check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.language_model import require_every_route
from seqconform.conformance.common.server import Server, check_serving
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.common.stretching import checks_of_stretches
from seqconform.conformance.prisme import ladders
from seqconform.conformance.prisme.configs import Config
from seqconform.conformance.prisme.model import EQUATIONS
from seqconform.conformance.prisme.model_cases import model_cases
from seqconform.spec.tensor import Array, Weights

test_part_sizes, test_views = checks_of_stretches(ladders.STRETCHES)


@check("prisme.model.sizes", model_cases(), examples=0, always=ladders.model_rungs)
def test_model_sizes(
    trial: Trial, config: Config, weights: Weights, tokens: Array, rung: Sizes | None = None
) -> None:
    require_every_route(trial, EQUATIONS, config, weights, tokens, rung or {})


@check_serving("prisme", EQUATIONS, ladders.WALKED, ladders.TOURED, examples=2, turns=15)
def test_serving(
    trial: Trial, config: Config, weights: Weights, seed: int, session: Session
) -> None:
    Server(trial, EQUATIONS, config, weights, seed).play(session)
