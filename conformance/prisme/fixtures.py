"""What a property of the model can name besides its case's entries."""

from collections.abc import Callable

import numpy as np

from seqconform import Array, Trial
from seqconform.conformance.common.drawing import other_tokens
from seqconform.conformance.common.model_checks import ModelChecks, Retry
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.prisme.model import EQUATIONS, ModelOracle, despite_near_ties


def _others(config: Config, tokens: Array, seed: int) -> Array:
    return other_tokens(np.random.default_rng(seed), tokens, config["vocab"])


def _retry(trial: Trial, oracle: ModelOracle) -> Retry:
    """It also notes how many edits the case's positions make, for the check's `needs`."""

    def retry(compare: Callable[..., None], *tokens: Array) -> None:
        despite_near_ties(trial, compare, oracle.config["vocab"], *tokens)
        oracle.record_depths(trial)

    return retry


model_check = ModelChecks(
    EQUATIONS,
    {
        "oracle": ModelOracle,
        "others": _others,
        "agree": lambda trial, oracle: oracle.agreement(trial),
        "retry": _retry,
    },
)
