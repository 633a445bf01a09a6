"""The random controls, and configs that must be refused."""

import functools
from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import generators
from conformance.common.statistics import DRAWS, require_spread, require_unrelated
from conformance.harness.check import Case, check, check_each
from conformance.harness.oracle import Oracle
from conformance.harness.trial import Trial
from conformance.prizma.configs import Options, parse
from conformance.prizma.model import build, logits
from conformance.prizma.part_cases import surprise_draws
from conformance.prizma.weights import draw_weights
from spec.tensor import Array, Weights

_SMALL = {"vocab": 19, "d_model": 8, "n_heads": 1, "n_layers": 1, "short_conv": 0}


@st.composite
def one_write(draw: st.DrawFn, /, **options: Any) -> Case:
    """A model in which token 1 reads what token 0 wrote, and the MLP is silent.

    Before the final norm, the stream at token 1 is then a straight line in the write's strength.
    """
    options |= _SMALL | {"beta_cap": draw(st.sampled_from((0.99, 0.4)))}
    weights = draw_weights(parse(options), draw(generators))
    query, key, _ = weights["blocks.0.W_qkv.weight"].reshape(3, -1)
    query[:] = key
    weights["blocks.0.mlp.wo.weight"][:] = 0
    weights["blocks.0.beta_logit"][:] = 40  # a uniform gate is then beta_cap itself
    return {"options": options, "weights": weights}


def _require_strengths(
    trial: Trial, options: Options, weights: Weights, least: float, what: str, like: Array
) -> None:
    """The write's strength is beta_cap · (least + x), where x is spread on [0, 1] as `like` is."""
    tokens = np.zeros((DRAWS, 3), np.int64)

    def second_logits(x: float) -> Oracle:
        fixed = {"precision_gate": "uniform", "surprise_gate": False}
        strength = {"beta_cap": options["beta_cap"] * (least + x)}
        return logits(options | fixed | strength, weights, tokens[:1])[0, 1]

    # The final norm only rescales, so all results lie in the plane of the two ends. The middle
    # tells how each end was rescaled.
    ends, middle = np.stack([second_logits(x).exact for x in (0, 1)]), second_logits(0.5)
    ends *= (middle.exact @ np.linalg.pinv(ends))[:, None]
    model = build(trial, options, weights)
    for method, found in (("forward", model.forward(tokens)), ("step", model.steps(tokens)[0])):
        shares = found[:, 1:] @ np.linalg.pinv(ends)
        fitted = shares[:, 0] @ ends
        trial.agree(f"against any gate, a logit of `{method}`", found[:, 1], fitted, middle, "B V")
        along = shares[..., 1] / shares.sum(axis=-1)
        require_spread(trial, f"in `{method}`, {what}", along[:, 0], like)
        # The second write closes its own share of the gap that the first one left.
        first, both = (options["beta_cap"] * (least + along)).T
        gap = np.abs(1 - first) > 0.05
        second = (both - first)[gap] / (1 - first[gap])
        require_unrelated(trial, f"in `{method}`, {what}", first[gap], second)


@check(
    "prizma.model.random-gate", one_write(precision_gate="random"), examples=2, float32_only=True
)
def test_random_gate(trial: Trial, options: Options, weights: Weights) -> None:
    _require_strengths(trial, options, weights, 0, "β / beta_cap", (np.arange(2**14) + 0.5) / 2**14)


@check(
    "prizma.model.random-surprise",
    one_write(precision_gate="uniform", surprise_gate=True, surprise_mode="random"),
    examples=2,
    float32_only=True,
)
def test_random_surprise(trial: Trial, options: Options, weights: Weights) -> None:
    _require_strengths(trial, options, weights, 1, "the gain less 1", surprise_draws())


@st.composite
def mistaken_configs(draw: st.DrawFn, *mistakes: Options) -> Case:
    options = _SMALL | {"d_model": 12, "n_heads": 2}
    weights = draw_weights(parse(options), draw(generators))
    return {"options": options, "weights": weights, "mistakes": list(mistakes)}


def _fitted(weights: Weights, heads: int) -> dict[str, Array]:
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
        attempt = functools.partial(trial.model, config, _fitted(weights, config["n_heads"]))
        trial.refuses(f"the config with {mistake}", attempt)
