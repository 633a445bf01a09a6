"""Each part and the model at production sizes, and the model in a server's hands."""

from collections.abc import Sequence

from conformance.common.language_model import require_every_route
from conformance.common.server import Server, check_serving
from conformance.common.sessions import Session
from conformance.common.sizes import Sizes
from conformance.common.stretching import checks_of_stretches
from conformance.harness.check import check
from conformance.harness.trial import Trial
from conformance.thretnet import ladders
from conformance.thretnet.configs import Config
from conformance.thretnet.model import WHOLE, weights_of
from conformance.thretnet.model_cases import model_cases
from spec.tensor import Array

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
    require_every_route(trial, WHOLE, config, weights, tokens, rung or {})


@check_serving("thretnet", WHOLE, ladders.WALKED, ladders.TOURED, examples=1, turns=3)
def test_serving(
    trial: Trial, config: Config, seed: int, session: Session, active: Sequence[int] = ()
) -> None:
    Server(trial, WHOLE, config, weights_of(trial, config, seed, active), seed).play(session)
