"""The whole model's oracle."""

from functools import partial

from conformance.harness.oracle import Oracle
from conformance.thretnet.configs import Config
from spec.tensor import Array, Weights
from spec.thretnet.config import ThRetNetConfig
from spec.thretnet.equations.model import observe


def logits(config: Config, weights: Weights, tokens: Array, prefilled: int | None = None) -> Oracle:
    """The first `prefilled` tokens, or all, take the parallel form and the rest the recurrent."""
    prefilled = tokens.shape[1] if prefilled is None else prefilled
    return Oracle(partial(observe, ThRetNetConfig(**config)), weights, tokens, prefilled)
