"""What a property of the model can name besides its case's entries.

A model that keeps its own weights is most likely untrained, and then it magnifies rounding, on some
rows without bound. Held to itself, it gets the limit of an untrained oracle on a typical row, and a
difference is tried again with other words between the same EORs: only a fault shows on all of them.
"""

from collections.abc import Callable

import numpy as np

from seqconform import Array, Oracle, Trial, normal
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.language_model import Agree, agreement, retrying
from seqconform.conformance.common.model_checks import ModelChecks, Retry
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.thretnet.model import EQUATIONS, logits, weights_of
from seqconform.conformance.thretnet.model_cases import words
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import INIT_STD
from seqconform.spec.thretnet.weights import weight_layout

_FURTHER_ROWS = 7
_TYPICAL = ThRetNetConfig(vocab=23, classes=13, eor=5).model_dump()
# The median of a dozen random rows. In float32 its limit is about 6% of the logits' RMS.
_TYPICAL_ROW = np.array([[20, 16, 5, 10, 11, 5, 7, 6]])


def _untrained_weights(config: Config) -> dict[str, Array]:
    rng, layout = np.random.default_rng(0), weight_layout(ThRetNetConfig(**config))
    return {
        name: normal(rng, tensor.shape, INIT_STD)
        if len(tensor.shape) == 2
        else np.full(tensor.shape, float(name.endswith("norm.weight")))
        for name, tensor in layout.items()
    }


def _is_deterministic(model: Model, tokens: Array) -> bool:
    """Whether it gives the same bits twice, once it is warm."""
    _, first, second = (
        np.concatenate([model.forward(tokens), model.steps(tokens[:, :2])[0]], 1) for _ in range(3)
    )
    return np.array_equal(first, second)


def _agree(trial: Trial, oracle: Oracle) -> Agree:
    if not trial.loads_weights:
        oracle = logits(_TYPICAL, _untrained_weights(_TYPICAL), _TYPICAL_ROW)
    return agreement(trial, oracle)


def agree_in_same_arithmetic(trial: Trial, model: Model, tokens: Array, oracle: Oracle) -> Agree:
    """For two results of the same kernels on the same shapes: they round alike, if it repeats."""
    if trial.loads_weights or _is_deterministic(model, tokens):
        return agreement(trial, oracle)
    return _agree(trial, oracle)


def _retry(trial: Trial, config: Config, seed: int) -> Retry:
    def retry(compare: Callable[..., None], tokens: Array, *others: Array) -> None:
        attempts = [tokens]
        if not trial.loads_weights:
            fresh = words(np.random.default_rng(seed), config, _FURTHER_ROWS, *tokens.shape)
            attempts += list(np.where(tokens == config["eor"], tokens, fresh))
        retrying(trial, compare, [[rows, *others] for rows in attempts])

    return retry


model_check = ModelChecks(
    EQUATIONS,
    {"weights": weights_of, "oracle": logits, "agree": _agree, "retry": _retry},
    {"examples": 1, "simplest": False},
)
