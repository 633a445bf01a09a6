"""Each part and the model at production sizes, and the model in a server's hands."""

from conformance.common.drawing import lengths
from conformance.common.language_model import require_every_route
from conformance.common.server import Server, check_serving
from conformance.common.sessions import Session
from conformance.common.sizes import Sizes
from conformance.common.stretching import checks_of_stretches
from conformance.harness.check import check
from conformance.harness.trial import Trial
from conformance.prizma import ladders
from conformance.prizma.configs import HONOURED, Options, parse
from conformance.prizma.model import WHOLE
from conformance.prizma.model_cases import model_cases
from spec.tensor import Array, Weights

test_part_sizes, test_views = checks_of_stretches(ladders.STRETCHES)

_OVERSHOOTING = model_cases(
    lengths(9, 7), regimes=("open gates",), beta_cap=1.5, surprise_gate=False, **HONOURED
)


@check("prizma.model.sizes", _OVERSHOOTING, examples=2, always=ladders.model_rungs)
def test_model_sizes(
    trial: Trial, options: Options, weights: Weights, tokens: Array, rung: Sizes | None = None
) -> None:
    require_every_route(trial, WHOLE, parse(options).model_dump(), weights, tokens, rung or {})


@check_serving("prizma", WHOLE, ladders.WALKED, ladders.TOURED, examples=6, turns=20)
def test_serving(
    trial: Trial, options: Options, weights: Weights, seed: int, session: Session
) -> None:
    Server(trial, WHOLE, parse(options).model_dump(), weights, seed).play(session)
