"""The whole model, and its oracle."""

from functools import partial
from typing import Any

from conformance.common import language_model
from conformance.harness.oracle import Oracle
from conformance.harness.trial import Model, Trial
from conformance.prizma.configs import Options, parse
from spec.prizma import equations
from spec.tensor import Array, Weights


def build(trial: Trial, options: Options, weights: Weights, **changes: Any) -> Model:
    return trial.model(parse(options | changes).model_dump(), weights)


def logits(options: Options, weights: Weights, tokens: Array) -> Oracle:
    return Oracle(partial(equations.logits, parse(options)), weights, tokens)


def agreement(
    trial: Trial, options: Options, weights: Weights, tokens: Array, stated: float | None = None
) -> language_model.Agree:
    return language_model.agreement(trial, logits(options, weights, tokens), stated)
