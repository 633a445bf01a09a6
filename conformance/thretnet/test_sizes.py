"""Each part and the model at production sizes, and the model in a server's hands."""

from collections.abc import Sequence

from seqconform.conformance.checks.check import check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.language_model import require_every_route
from seqconform.conformance.common.server import Server, check_serving
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.common.stretching import checks_of_stretches
from seqconform.conformance.thretnet import ladders
from seqconform.conformance.thretnet.configs import Config
from seqconform.conformance.thretnet.model import EQUATIONS, weights_of
from seqconform.conformance.thretnet.model_cases import model_cases
from seqconform.spec.tensor import Array

test_part_sizes, test_views = checks_of_stretches(ladders.STRETCHES)


@check("thretnet.model.sizes", model_cases(), examples=0, always=ladders.model_rungs)
def test_model_sizes(
    trial: Trial,
    config: Config,
    seed: int,
    tokens: Array,
    active: Sequence[int] = (),
    rung: Sizes | None = None,
) -> None:
    weights = weights_of(trial, config, seed, active)
    require_every_route(trial, EQUATIONS, config, weights, tokens, rung or {})


@check_serving("thretnet", EQUATIONS, ladders.WALKED, ladders.TOURED, examples=1, turns=3)
def test_serving(
    trial: Trial, config: Config, seed: int, session: Session, active: Sequence[int] = ()
) -> None:
    Server(trial, EQUATIONS, config, weights_of(trial, config, seed, active), seed).play(session)
