"""Decoding with the two caches."""

from functools import partial

import numpy as np

from seqconform.conformance.checks.check import check, check_each
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import normal, other_tokens, rarely, spans
from seqconform.conformance.common.language_model import (
    agreement,
    in_pieces,
    require_follows_updates,
    require_independent_requests,
    require_reusable_state,
)
from seqconform.conformance.prisme.configs import Config
from seqconform.conformance.prisme.model import (
    EQUATIONS,
    FULL_BUDGET,
    NO_EDIT,
    TRACE_AXES,
    ModelOracle,
    despite_near_ties,
)
from seqconform.conformance.prisme.model_cases import model_cases
from seqconform.spec.tensor import Array, Weights

_STATED_BOUND = 1e-4
_EDITING = (NO_EDIT, FULL_BUDGET)
_SHORT = ((1, 2), (2, 5), (3, 9))
_STEPPED = model_cases(shapes=(*_SHORT, (1, 67)), budgets=(2, 0, 8, 3))
_OUTGROWS_A_CACHE = model_cases(shapes=((1, 270),), layers=(1,), budgets=(1,), drifts=(0.0,))
_FEW_STEPS = model_cases(shapes=((2, 4),), layers=(2,), budgets=(2,))


@check(
    "prisme.cache.step",
    rarely(5).flatmap(lambda rare: _OUTGROWS_A_CACHE if rare else _STEPPED),
    examples=5,
    needs=_EDITING,
    user_cases=EQUATIONS.user_batch(24),
)
def test_step(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    model, oracle = trial.model(config, weights), ModelOracle(config, weights, tokens)
    agree = oracle.agreement(trial, _STATED_BOUND)

    def compare(rows: Array) -> None:
        what = "against `forward`, a stepped logit"
        agree(what, model.steps(rows)[0], model.forward(rows))

    despite_near_ties(trial, compare, config["vocab"], tokens)
    oracle.record_depths(trial)


@check(
    "prisme.cache.split",
    model_cases(
        shapes=(*_SHORT, (2, 18), (2, 35), (1, 66), (1, 131), (1, 260)),
        budgets=(2, 0, 8, 3),
        split=True,
    ),
    examples=8,
    needs=_EDITING,
    user_cases=EQUATIONS.user_batch(40),
)
def test_split(
    trial: Trial, config: Config, weights: Weights, tokens: Array, pieces: list[int]
) -> None:
    model, oracle = trial.model(config, weights), ModelOracle(config, weights, tokens)
    agree = oracle.agreement(trial, _STATED_BOUND)

    def compare(rows: Array) -> None:
        what = f"against `forward`, a logit of the split {pieces}"
        agree(what, in_pieces(model, rows, pieces), model.forward(rows))

    despite_near_ties(trial, compare, config["vocab"], tokens)
    ModelOracle(config, weights, tokens[:, :20]).record_depths(trial)


@check(
    "prisme.cache.trace",
    model_cases(shapes=(*_SHORT, (1, 70)), split=True),
    examples=4,
    needs=_EDITING,
)
def test_trace(
    trial: Trial, config: Config, weights: Weights, tokens: Array, pieces: list[int]
) -> None:
    model, oracle = trial.model(config, weights), ModelOracle(config, weights, tokens)
    logits, actions, values = model.call("forward_traced", tokens)
    state, calls = model.init_state(len(tokens)), []
    for span in spans(pieces):
        *results, state = model.call("extend_traced", tokens[:, span], state)
        calls.append(results)
    split_logits, split_actions, split_values = (
        np.hstack(each) for each in zip(*calls, strict=True)
    )
    # Where the traces first part, equal values show a near-tie. Past that they are incomparable.
    differs = split_actions != actions
    comparable = differs.cumsum(axis=-1) - differs == 0
    what, found = f"in the split {pieces}, a traced Q", np.where(comparable, split_values, values)
    exact = oracle.along()
    trial.agree(what, found, values, exact[1], TRACE_AXES)
    parted = differs.any(axis=-1)
    count = parted.any(axis=0).sum()
    trial.require(
        count <= 2 or count <= oracle.tied.sum(), f"the split {pieces} takes other actions"
    )
    found = np.where(parted[..., None], logits, split_logits)
    agreement(trial, exact[0], _STATED_BOUND)(
        f"in the split {pieces}, a traced logit", found, logits
    )
    oracle.record_depths(trial)


@check_each(
    {
        "prisme.cache.read-only": model_cases(neutral=True, shapes=_SHORT[1:], split=True),
        "prisme.cache.equations": model_cases(
            shapes=(*_SHORT, (1, 40)), scales=(1.0, 1e-3), split=True
        ),
    },
    examples=4,
    needs=_EDITING,
    user_cases={"prisme.cache.equations": EQUATIONS.user_batch(24)},
)
def test_equations(
    trial: Trial, config: Config, weights: Weights, tokens: Array, pieces: list[int]
) -> None:
    """The last piece always goes through `step`, on caches that earlier edits have read."""
    model, oracle = trial.model(config, weights), ModelOracle(config, weights, tokens)
    state, logits = model.init_state(len(tokens)), []
    for span in spans(pieces):
        whole = model.has("extend") and span.stop < tokens.shape[1]
        latest, state = (model.extend if whole else model.steps)(tokens[:, span], state)
        logits.append(latest)
    oracle.require_logits(trial, "a decoded logit", np.hstack(logits))
    oracle.record_depths(trial)


@check(
    "prisme.cache.requests",
    _FEW_STEPS,
    examples=1,
    user_cases=EQUATIONS.user_batch(4),
    needs=(FULL_BUDGET,),
)
def test_requests(
    trial: Trial,
    config: Config,
    weights: Weights,
    tokens: Array,
    seed: int,
    own_arrays: bool = False,
) -> None:
    others = other_tokens(np.random.default_rng(seed), tokens, config["vocab"])
    model, oracle = trial.model(config, weights), ModelOracle(config, weights, tokens)
    independent = partial(
        require_independent_requests, model, agree=oracle.agreement(trial), own_arrays=own_arrays
    )
    despite_near_ties(trial, independent, config["vocab"], tokens, others)
    oracle.record_depths(trial)


@check(
    "prisme.cache.reuse",
    _FEW_STEPS,
    examples=1,
    user_cases=EQUATIONS.user_batch(4),
    needs=(FULL_BUDGET,),
)
def test_reuse(trial: Trial, config: Config, weights: Weights, tokens: Array, seed: int) -> None:
    others = other_tokens(np.random.default_rng(seed), tokens, config["vocab"])
    model, oracle = trial.model(config, weights), ModelOracle(config, weights, tokens)
    reusable = partial(require_reusable_state, model, agree=oracle.agreement(trial))
    despite_near_ties(trial, reusable, config["vocab"], tokens, others)
    oracle.record_depths(trial)


@check("prisme.model.updates", _FEW_STEPS, examples=2, needs=(FULL_BUDGET,))
def test_updates(trial: Trial, config: Config, weights: Weights, tokens: Array, seed: int) -> None:
    rng = np.random.default_rng(seed)
    earlier = {name: x * (1 + normal(rng, x.shape, 0.2)) for name, x in weights.items()}
    model, twin = trial.model(config, earlier), trial.model(config, weights)
    oracle = ModelOracle(config, weights, tokens)
    follows = partial(require_follows_updates, model, twin, weights, agree=oracle.agreement(trial))
    despite_near_ties(trial, follows, config["vocab"], tokens)
    oracle.record_depths(trial)
