"""The model against itself, and what it refuses."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

from seqconform.conformance.checks.check import check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import other_tokens
from seqconform.conformance.common.language_model import (
    require_causal,
    require_independent_rows,
    require_own_arrays,
)
from seqconform.conformance.common.weights import scaled
from seqconform.conformance.prisme.configs import Config
from seqconform.conformance.prisme.model import (
    EQUATIONS,
    FULL_BUDGET,
    NO_EDIT,
    ModelOracle,
    despite_near_ties,
)
from seqconform.conformance.prisme.model_cases import model_cases
from seqconform.conformance.prisme.part_cases import with_bad_tokens
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.weights import weight_layout
from seqconform.spec.tensor import Array, Weights

_OUTLASTS = "a row that goes on editing where the first has stopped"
_TINY = model_cases(shapes=((2, 3),), layers=(1,), budgets=(2,))


@check(
    "prisme.model.causal",
    model_cases(shapes=((1, 2), (2, 9), (3, 17), (1, 70))),
    examples=4,
    needs=(NO_EDIT, FULL_BUDGET),
    user_cases=EQUATIONS.user_batch(24),
)
def test_causal(trial: Trial, config: Config, weights: Weights, tokens: Array, seed: int) -> None:
    rng, model = np.random.default_rng(seed), trial.model(config, weights)
    cut, altered = (tokens.shape[1] + rng.integers(2)) // 2, tokens.copy()
    altered[:, cut:] = other_tokens(rng, tokens[:, cut:], config["vocab"])
    oracle = ModelOracle(config, weights, tokens)
    causal = partial(require_causal, model, agree=oracle.agreement(trial))
    despite_near_ties(trial, causal, config["vocab"], tokens, altered)
    oracle.record_depths(trial)


@check(
    "prisme.model.batch",
    model_cases(shapes=((2, 3), (3, 6)), layers=(1,), budgets=(2, 4)),
    examples=2,
    needs=(NO_EDIT, FULL_BUDGET, _OUTLASTS),
    user_cases=EQUATIONS.user_batch(8),
)
def test_batch(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    model = trial.model(config, weights)
    oracle = ModelOracle(config, weights, tokens)
    independent = partial(require_independent_rows, model, agree=oracle.agreement(trial), steps=2)
    despite_near_ties(trial, independent, config["vocab"], tokens)
    oracle.record_depths(trial)
    trial.saw(_OUTLASTS, (oracle.greedy.depths[1:] > oracle.greedy.depths[0]).any())


@check(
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


@check("prisme.model.independent-calls", _TINY, examples=1)
def test_independent_calls(
    trial: Trial, config: Config, weights: Weights, tokens: Array, seed: int
) -> None:
    model, rng = trial.model(config, weights), np.random.default_rng(seed)
    agree = ModelOracle(config, weights, tokens).agreement(trial)

    def independent(first: Array, second: Array) -> None:
        before = model.forward(first)
        after = model.call("forward", second, reuse_buffers=True)
        fresh = trial.model(config, weights).forward(second)
        agree("against a new model's, a second call's logit", after, fresh)
        trial.require((after != before).any(), "different tokens got the same logits")

    others = other_tokens(rng, tokens, config["vocab"])
    despite_near_ties(trial, independent, config["vocab"], tokens, others)
    if trial.loads_weights:
        before = model.forward(tokens)
        other = trial.model(config, scaled(weights, 0.5, "*")).forward(tokens)
        trial.require((other != before).any(), "a model with other weights has the same logits")
        what = "after another model was built, a logit"
        agree(what, model.forward(tokens), before)
    require_own_arrays(model, tokens)


@check("prisme.model.bad-token", _TINY, examples=1)
def test_bad_token(
    trial: Trial, config: Config, weights: Weights, tokens: Array, seed: int
) -> None:
    model = trial.model(config, weights)
    for method in filter(
        model.has, ("forward", "forward_traced", "step", "extend", "extend_traced")
    ):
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


@check(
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
