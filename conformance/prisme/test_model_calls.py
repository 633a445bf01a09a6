"""The model against itself, and what it refuses."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Trial
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.drawing import other_tokens
from seqconform.conformance.common.language_model import (
    Agree,
    require_causal,
    require_independent_rows,
    require_own_arrays,
)
from seqconform.conformance.common.model_checks import Retry
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.weights import scaled
from seqconform.conformance.prisme.fixtures import model_check
from seqconform.conformance.prisme.model import FULL_BUDGET, NO_EDIT, ModelOracle, despite_near_ties
from seqconform.conformance.prisme.model_cases import model_cases
from seqconform.conformance.prisme.part_cases import with_bad_tokens
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.weights import weight_layout
from seqconform.spec.tensor import Weights

_OUTLASTS = "a row that goes on editing where the first has stopped"
_TINY = model_cases(shapes=((2, 3),), layers=(1,), budgets=(2,))


@model_check(
    "prisme.model.causal",
    model_cases(shapes=((1, 2), (2, 9), (3, 17), (1, 70))),
    examples=4,
    needs=(NO_EDIT, FULL_BUDGET),
    user_batch=24,
)
def test_causal(
    trial: Trial, model: Model, tokens: Array, seed: int, agree: Agree, retry: Retry
) -> None:
    rng = np.random.default_rng(seed)
    cut, altered = (tokens.shape[1] + rng.integers(2)) // 2, tokens.copy()
    altered[:, cut:] = other_tokens(rng, tokens[:, cut:], model.config["vocab"])
    retry(partial(require_causal, trial, model, agree=agree), tokens, altered)


@model_check(
    "prisme.model.batch",
    model_cases(shapes=((2, 3), (3, 6)), layers=(1,), budgets=(2, 4)),
    examples=2,
    needs=(NO_EDIT, FULL_BUDGET, _OUTLASTS),
    user_batch=8,
)
def test_batch(trial: Trial, model: Model, oracle: ModelOracle, agree: Agree, retry: Retry) -> None:
    retry(partial(require_independent_rows, model, agree=agree, steps=2), oracle.tokens)
    trial.saw(_OUTLASTS, (oracle.greedy.depths[1:] > oracle.greedy.depths[0]).any())


@model_check(
    "prisme.model.fresh-slots",
    model_cases(
        neutral=True,
        shapes=((2, 6),),
        layers=(1,),
        silence=("*self_attn.o_proj*", "*cross_attn.o_proj*"),
    ),
    examples=2,
    needs=(FULL_BUDGET,),
)
def test_fresh_slots(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    # No token comes twice, or one near-tie would show at several positions.
    distinct = (tokens[0, 0] + np.arange(tokens.size).reshape(tokens.shape)) % config["vocab"]
    model, oracle = trial.model(config, weights), ModelOracle(config, weights, distinct)
    agree = oracle.agreement(trial)

    def context_free(rows: Array) -> None:
        alone = model.forward(rows.reshape(-1, 1)).reshape(*rows.shape, -1)
        what = "against its token alone, a logit"
        agree(what, model.forward(rows), alone)
        agree(f"{what} of a step", model.steps(rows[:, :3])[0], alone[:, :3])

    despite_near_ties(trial, context_free, config["vocab"], distinct)
    oracle.record_depths(trial)


@model_check("prisme.model.independent-calls", _TINY, examples=1)
def test_independent_calls(
    trial: Trial, model: Model, tokens: Array, others: Array, agree: Agree, retry: Retry
) -> None:
    def independent(first: Array, second: Array) -> None:
        before = model.forward(first)
        after = model.call("forward", second, reuse_buffers=True)
        fresh = trial.model(model.config, model.weights).forward(second)
        agree("against a new model's, a second call's logit", after, fresh)
        trial.require((after != before).any(), "different tokens got the same logits")

    retry(independent, tokens, others)
    if trial.loads_weights:
        before = model.forward(tokens)
        other = trial.model(model.config, scaled(model.weights, 0.5, "*")).forward(tokens)
        trial.require((other != before).any(), "a model with other weights has the same logits")
        agree("after another model was built, a logit", model.forward(tokens), before)
    require_own_arrays(trial, model, tokens)


@model_check("prisme.model.bad-token", _TINY, examples=1)
def test_bad_token(trial: Trial, model: Model, config: Config, tokens: Array, seed: int) -> None:
    methods = ("forward", "forward_traced", "step", "extend", "extend_traced")
    for method in filter(model.has, methods):
        given = tokens[:, :1] if method == "step" else tokens
        for bad, spoiled in with_bad_tokens(given, config["vocab"], seed):
            state = () if method.startswith("forward") else (model.init_state(len(tokens)),)
            attempt = partial(model.call, method, spoiled, *state)
            trial.refuses(f"the token {bad} in `{method}`", attempt, naming="tokens")


_GOOD = PrismeConfig(
    vocab=13,
    d_model=12,
    n_layers=1,
    n_heads=3,
    n_kv_heads=1,
    head_dim=4,
    d_ff=11,
    workspace_width=6,
    workspace_heads=1,
    workspace_ff=9,
)
_BAD = (
    *(("max_budget", 9), ("max_budget", -1), ("workspace_width", 7), ("workspace_heads", 4)),
    *(("n_heads", 5), ("n_kv_heads", 2), ("clip", 0.0), ("eta_max", -0.25)),
    *(("cost_weight", -0.1), ("risk_weight", -0.1)),
)


@model_check(
    "prisme.model.bad-config",
    st.sampled_from([{"field": field, "value": value} for field, value in _BAD]),
    examples=len(_BAD),
)
def test_bad_config(trial: Trial, field: str, value: float) -> None:
    """The weights have the bad config's shapes, so that only its own rule can refuse it."""
    config = _GOOD.model_copy(update={field: value})
    layout = weight_layout(config)
    weights = {name: np.ones(tensor.shape, np.float32) for name, tensor in layout.items()}
    trial.refuses(f"{field}={value}", partial(trial.model, config.model_dump(), weights), field)
