"""Configs that must be refused."""

import functools

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Trial, check_each
from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import generators
from seqconform.conformance.prizma.configs import Options, parse
from seqconform.conformance.prizma.model import build
from seqconform.conformance.prizma.weights import draw_weights
from seqconform.spec.tensor import Weights

_SMALL = {"vocab": 19, "d_model": 12, "n_heads": 2, "n_layers": 1, "short_conv": 0}


@st.composite
def mistaken_configs(draw: st.DrawFn, *mistakes: Options) -> Case:
    weights = draw_weights(parse(_SMALL), draw(generators))
    return {"options": _SMALL, "weights": weights, "mistakes": list(mistakes)}


def _with_heads(weights: Weights, heads: int) -> dict[str, Array]:
    """The weights for another number of heads, so that only the config can be found at fault."""
    shapes = {"beta_logit": (heads,), "W_beta.bias": (heads,), "W_beta.weight": (heads, 12)}
    shapes |= {"q_fixed": (heads, 12 // heads)}
    resized = {f"blocks.0.{n}": np.resize(weights[f"blocks.0.{n}"], s) for n, s in shapes.items()}
    return {**weights, **resized}


@check_each(
    {
        "prizma.model.invalid-config": mistaken_configs(
            {"n_heads": 5}, {"n_heads": 4}, {"feat_map": "quad"}, {"surprise_mode": "nrom"}
        ),
        "prizma.model.misspelt-config": mistaken_configs(
            {"precision_gate": "unifrom"}, {"write_mode": "Additive"}, {"window": 0}
        ),
    },
    examples=1,
)
def test_refusal(trial: Trial, options: Options, weights: Weights, mistakes: list[Options]) -> None:
    build(trial, options, weights)  # a model that refuses everything has refused nothing
    for mistake in mistakes:
        config = parse(options).model_dump() | mistake
        attempt = functools.partial(trial.model, config, _with_heads(weights, config["n_heads"]))
        trial.refuses(f"the config with {mistake}", attempt)
