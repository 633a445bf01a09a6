"""Each part and the model at production sizes, and the model in a server's hands."""

from conformance.common.language_model import require_every_route
from conformance.common.server import Server, check_serving
from conformance.common.sessions import Session
from conformance.common.sizes import Sizes
from conformance.common.stretching import checks_of_stretches
from conformance.harness.check import check
from conformance.harness.trial import Trial
from conformance.prisme import ladders
from conformance.prisme.configs import Config
from conformance.prisme.model import WHOLE
from conformance.prisme.model_cases import model_cases
from spec.tensor import Array, Weights

test_part_sizes, test_views = checks_of_stretches(ladders.STRETCHES)


@check("prisme.model.sizes", model_cases(), examples=0, always=ladders.model_rungs)
def test_model_sizes(
    trial: Trial, config: Config, weights: Weights, tokens: Array, rung: Sizes | None = None
) -> None:
    require_every_route(trial, WHOLE, config, weights, tokens, rung or {})


@check_serving("prisme", WHOLE, ladders.WALKED, ladders.TOURED, examples=2, turns=15)
def test_serving(
    trial: Trial, config: Config, weights: Weights, seed: int, session: Session
) -> None:
    Server(trial, WHOLE, config, weights, seed).play(session)
