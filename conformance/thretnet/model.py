"""The whole model's oracle, and how a model is held to itself."""

from collections.abc import Callable
from functools import partial

import numpy as np

from conformance.common import language_model
from conformance.harness.oracle import Oracle
from conformance.harness.trial import Trial
from conformance.thretnet.configs import Config
from conformance.thretnet.model_cases import words
from conformance.thretnet.weights import initial_weights, model_weights
from spec.tensor import Array, Weights
from spec.thretnet.config import ThRetNetConfig
from spec.thretnet.equations.model import observe

_FURTHER_ROWS = 7
_TYPICAL = ThRetNetConfig(vocab=23, classes=13, eor=5).model_dump()
_TYPICAL_ROW = np.array([[1, 2, 3, 4]])


def logits(config: Config, weights: Weights, tokens: Array, prefilled: int | None = None) -> Oracle:
    """The first `prefilled` tokens, or all, take the parallel form and the rest the recurrent."""
    prefilled = tokens.shape[1] if prefilled is None else prefilled
    return Oracle(partial(observe, ThRetNetConfig(**config)), weights, tokens, prefilled)


def despite_chaos(
    trial: Trial, config: Config, seed: int, tokens: Array, compare: Callable[..., None]
) -> None:
    """Run `compare(tokens, agree=...)`, which holds the model of `seed` to itself.

    A model that keeps its own weights is most likely untrained, and then it magnifies rounding, on
    some rows without bound. It gets the limit of an untrained oracle on a typical row. A difference
    is tried again with other words between the same EORs: only a fault shows on all of them.
    """
    attempts, oracle = [tokens], logits(config, model_weights(config, seed), tokens)
    if not trial.loads_weights:
        oracle = logits(_TYPICAL, initial_weights(_TYPICAL), _TYPICAL_ROW)
        fresh = words(np.random.default_rng(seed), config, _FURTHER_ROWS, *tokens.shape)
        attempts += list(np.where(tokens == config["eor"], tokens, fresh))
    compare = partial(compare, agree=language_model.agreement(trial, oracle))
    language_model.retrying(trial, compare, [[rows] for rows in attempts])
