"""The model, and its oracle."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from seqconform import Array, Oracle, Trial
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common import language_model
from seqconform.conformance.common.model_equations import Config, Judge, ModelEquations, Vocabulary
from seqconform.conformance.prizma.configs import HONOURED, Options, parse
from seqconform.spec.prizma import equations
from seqconform.spec.tensor import Weights


def build(trial: Trial, options: Options, weights: Weights, **changes: Any) -> Model:
    return trial.model(parse(options | changes).model_dump(), weights)


def logits(options: Mapping[str, Any], weights: Weights, tokens: Array) -> Oracle:
    return Oracle(partial(equations.logits, parse(options)), weights, tokens)


def _vocabulary(config: Config) -> Vocabulary:
    return Vocabulary(
        config["vocab"], longest=config["max_len"] if config["learned_pos"] else math.inf
    )


def _equations(config: Config, weights: Weights, tokens: Array, prefilled: int) -> Judge:
    return language_model.judged_by(logits(config, weights, tokens))


def _step_clause(config: Config) -> str | None:
    """The source's `step` ignores some options, so with those a port may follow either route."""
    honoured = all(config[name] in np.atleast_1d(values) for name, values in HONOURED.items())
    return "prizma.serving.requests" if honoured else None


EQUATIONS = ModelEquations(
    _vocabulary,
    _equations,
    lambda config, weights, tokens, prefilled: logits(config, weights, tokens),
    _step_clause,
)
