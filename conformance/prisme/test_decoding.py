"""Decoding with the two caches."""

from functools import partial
from typing import Any

import numpy as np

from seqconform import Array, Trial, normal
from seqconform.conformance.checks.check import Cases
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.drawing import rarely, spans, with_splits
from seqconform.conformance.common.language_model import Agree, agreement, require_follows_updates
from seqconform.conformance.common.model_checks import (
    Retry,
    requests_are_independent,
    split_matches_forward,
    state_is_reusable,
    steps_match_forward,
)
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.prisme.fixtures import model_check
from seqconform.conformance.prisme.model import FULL_BUDGET, NO_EDIT, TRACE_AXES, ModelOracle
from seqconform.conformance.prisme.model_cases import model_cases
from seqconform.spec.tensor import Weights


def _split_cases(**options: Any) -> Cases:
    return with_splits(model_cases(**options), "tokens", axis=1)


_STATED_BOUND = 1e-4
_EDITING = (NO_EDIT, FULL_BUDGET)
_SHORT = ((1, 2), (2, 5), (3, 9))
_STEPPED = model_cases(shapes=(*_SHORT, (1, 67)), budgets=(2, 0, 8, 3))
_OUTGROWS_A_CACHE = model_cases(shapes=((1, 270),), layers=(1,), budgets=(1,), drifts=(0.0,))
_FEW_STEPS = model_cases(shapes=((2, 4),), layers=(2,), budgets=(2,))
_SPLIT = _split_cases(
    shapes=(*_SHORT, (2, 18), (2, 35), (1, 66), (1, 131), (1, 260)), budgets=(2, 0, 8, 3)
)
_as_stated = model_check.using(agree=lambda trial, oracle: oracle.agreement(trial, _STATED_BOUND))

test_step = _as_stated(
    "prisme.cache.step",
    rarely(5).flatmap(lambda rare: _OUTGROWS_A_CACHE if rare else _STEPPED),
    examples=5,
    needs=_EDITING,
    user_batch=24,
)(steps_match_forward)
test_split = _as_stated("prisme.cache.split", _SPLIT, examples=8, needs=_EDITING, user_batch=40)(
    split_matches_forward
)
test_requests = model_check(
    "prisme.cache.requests", _FEW_STEPS, examples=1, needs=(FULL_BUDGET,), user_batch=4
)(requests_are_independent)
test_reuse = model_check(
    "prisme.cache.reuse", _FEW_STEPS, examples=1, needs=(FULL_BUDGET,), user_batch=4
)(state_is_reusable)


@model_check(
    "prisme.cache.trace", _split_cases(shapes=(*_SHORT, (1, 70))), examples=4, needs=_EDITING
)
def test_trace(
    trial: Trial, model: Model, oracle: ModelOracle, tokens: Array, pieces: list[int]
) -> None:
    logits, actions, values = model.call("forward_traced", tokens)
    state, calls = model.init_state(len(tokens)), []
    for span in spans(pieces):
        *results, state = model.call("extend_traced", tokens[:, span], state)
        calls.append(results)
    split_logits, split_actions, split_values = map(np.hstack, zip(*calls, strict=True))
    # Where the traces first part, equal values show a near-tie. Past that they are incomparable.
    differs = split_actions != actions
    comparable = differs.cumsum(axis=-1) - differs == 0
    found, exact = np.where(comparable, split_values, values), oracle.along()
    trial.agree(f"in calls of {pieces} tokens, a traced Q", found, values, exact[1], TRACE_AXES)
    parted = differs.any(axis=-1)
    count = parted.any(axis=0).sum()
    by_ties = count <= max(2, oracle.tied.sum())
    trial.require(by_ties, f"calls of {pieces} tokens take other actions than one call does")
    found = np.where(parted[..., None], logits, split_logits)
    agree = agreement(trial, exact[0], _STATED_BOUND)
    agree(f"in calls of {pieces} tokens, a traced logit", found, logits)
    oracle.record_depths(trial)


def decodes_as_the_equations(
    trial: Trial, model: Model, oracle: ModelOracle, tokens: Array, pieces: list[int]
) -> None:
    """The last tokens always go through `step`, on caches that earlier edits have read."""
    state, logits = model.init_state(len(tokens)), []
    for span in spans(pieces):
        at_once = model.has("extend") and span.stop < tokens.shape[1]
        latest, state = (model.extend if at_once else model.steps)(tokens[:, span], state)
        logits.append(latest)
    oracle.require_logits(trial, "a decoded logit", np.hstack(logits))
    oracle.record_depths(trial)


_NEUTRAL = _split_cases(neutral=True, shapes=_SHORT[1:])
_ANY = _split_cases(shapes=(*_SHORT, (1, 40)), scales=(1.0, 1e-3))
test_read_only = model_check("prisme.cache.read-only", _NEUTRAL, examples=4, needs=_EDITING)(
    decodes_as_the_equations
)
test_equations = model_check(
    "prisme.cache.equations", _ANY, examples=4, needs=_EDITING, user_batch=24
)(decodes_as_the_equations)


@model_check("prisme.model.updates", _FEW_STEPS, examples=2, needs=(FULL_BUDGET,))
def test_updates(
    trial: Trial,
    config: Config,
    weights: Weights,
    tokens: Array,
    seed: int,
    agree: Agree,
    retry: Retry,
) -> None:
    rng = np.random.default_rng(seed)
    earlier = {name: x * (1 + normal(rng, x.shape, 0.2)) for name, x in weights.items()}
    model, twin = trial.model(config, earlier), trial.model(config, weights)
    retry(partial(require_follows_updates, model, twin, weights, agree=agree), tokens)
