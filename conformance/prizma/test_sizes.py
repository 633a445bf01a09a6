"""Each part and the model at production sizes, and the model in a server's hands."""

from seqconform.conformance.checks.check import check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import lengths
from seqconform.conformance.common.language_model import require_every_route
from seqconform.conformance.common.server import Server, check_serving
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.common.stretching import checks_of_stretches
from seqconform.conformance.prizma import ladders
from seqconform.conformance.prizma.configs import HONOURED, Options, parse
from seqconform.conformance.prizma.model import EQUATIONS
from seqconform.conformance.prizma.model_cases import model_cases
from seqconform.spec.tensor import Array, Weights

test_part_sizes, test_views = checks_of_stretches(ladders.STRETCHES)

_OVERSHOOTING = model_cases(
    lengths(9, 7), regimes=("open gates",), beta_cap=1.5, surprise_gate=False, **HONOURED
)


@check("prizma.model.sizes", _OVERSHOOTING, examples=2, always=ladders.model_rungs)
def test_model_sizes(
    trial: Trial, options: Options, weights: Weights, tokens: Array, rung: Sizes | None = None
) -> None:
    require_every_route(trial, EQUATIONS, parse(options).model_dump(), weights, tokens, rung or {})


@check_serving("prizma", EQUATIONS, ladders.WALKED, ladders.TOURED, examples=6, turns=20)
def test_serving(
    trial: Trial, options: Options, weights: Weights, seed: int, session: Session
) -> None:
    Server(trial, EQUATIONS, parse(options).model_dump(), weights, seed).play(session)
