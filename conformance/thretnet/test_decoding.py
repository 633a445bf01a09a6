"""The model against itself: however it is called, a row gets the same logits."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Oracle, Trial
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common import language_model
from seqconform.conformance.common.language_model import Agree
from seqconform.conformance.common.model_checks import (
    Retry,
    requests_are_independent,
    state_is_reusable,
)
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.thretnet.configs import OPTIONS
from seqconform.conformance.thretnet.fixtures import agree_in_same_arithmetic, model_check
from seqconform.conformance.thretnet.ladders import schedule_sizes
from seqconform.conformance.thretnet.model import generation
from seqconform.conformance.thretnet.model_cases import LAYOUTS, Batch, model_cases, words
from seqconform.conformance.thretnet.weights import model_weights
from seqconform.spec.tensor import Weights

UNEVEN = model_cases(Batch(("complete", "empty prompt", "no EOR"), 7), options=OPTIONS[:2])
BRIEF = model_cases(Batch(("empty prompt",), 4))  # it still reaches finalization
_OUT_OF_STEP = ("complete", "adjacent EORs", "no EOR")
_SCHEDULES = ("forward_by_cuts", "forward_by_regions")
Unmoved: TypeAlias = Callable[[str, Any], None]
"""`unmoved(what, kept)` requires the logits of `tokens[kept]` to stay when other words change."""


def _others(config: Config, seed: int, tokens: Array) -> Array:
    return words(np.random.default_rng(seed), config, *tokens.shape)


def _unmoved(
    trial: Trial, model: Model, seed: int, tokens: Array, oracle: Oracle, retry: Retry
) -> Unmoved:
    """For a model with weights of its own. The EORs and all shapes stay, so the limit is strict."""

    def compare(what: str, kept: Any, agree: Agree, rows: Array) -> None:
        fresh = words(np.random.default_rng([seed, 2]), model.config, *rows.shape)
        altered = np.where(rows == model.config["eor"], rows, fresh)
        altered[kept] = rows[kept]
        agree(what, model.forward(altered)[kept], model.forward(rows)[kept])
        if len(rows[kept]) < len(rows):  # steps cannot see later tokens, but can see other rows
            stepped = [model.steps(each[:, :3])[0][kept] for each in (altered, rows)]
            agree(f"{what} in a step", *stepped)

    def require(what: str, kept: Any) -> None:
        if not trial.loads_weights:
            agree = agree_in_same_arithmetic(trial, model, tokens, oracle)
            retry(partial(compare, what, kept, agree), tokens)

    return require


_in_same_arithmetic = model_check.using(agree=agree_in_same_arithmetic, others=_others)
_with_unmoved = model_check.using(unmoved=_unmoved)
_with_every_layer = model_check.using(weights=model_weights)


@model_check("thretnet.model.prefill", UNEVEN, user_batch=8)
def test_prefill(trial: Trial, model: Model, tokens: Array, agree: Agree, retry: Retry) -> None:
    def compare(rows: Array) -> None:
        agree("against `forward`, a logit", model.call("prefill", rows)[0], model.forward(rows))

    retry(compare, tokens)


@_with_every_layer("thretnet.model.cuts", UNEVEN, examples=2, always=schedule_sizes, user_batch=8)
def test_cuts(trial: Trial, model: Model, tokens: Array, agree: Agree, retry: Retry) -> None:
    schedules = list(filter(model.has, _SCHEDULES))
    if not schedules:
        raise NotOffered("the model has neither forward_by_cuts nor forward_by_regions")

    def compare(rows: Array) -> None:
        expected = model.forward(rows)
        for method in schedules:
            agree(f"against `forward`, a logit of `{method}`", model.call(method, rows), expected)

    retry(compare, tokens)


@model_check(
    "thretnet.model.extend",
    model_cases(Batch(LAYOUTS[:3]), pieces=st.sampled_from(([3, 1, 2, 2], [1, 3, 4], [4, 2, 2]))),
    examples=2,
    user_batch=8,
)
def test_extend(
    trial: Trial, model: Model, tokens: Array, pieces: list[int], agree: Agree, retry: Retry
) -> None:
    def compare(rows: Array) -> None:
        found = language_model.in_pieces(model, rows, pieces)
        agree("against single steps, a logit", found, model.steps(rows)[0])

    retry(compare, tokens)


@_with_unmoved("thretnet.model.causal", model_cases(Batch(_OUT_OF_STEP, 12)), user_batch=8)
def test_causal(
    trial: Trial,
    model: Model,
    tokens: Array,
    seed: int,
    agree: Agree,
    retry: Retry,
    unmoved: Unmoved,
) -> None:
    """The rows are in different regions at the change, and gain or lose EORs after it."""
    shared, eor = tokens.shape[1] // 2, model.config["eor"]
    later = words(np.random.default_rng(seed), model.config, *tokens[:, shared:].shape)
    later[~(tokens == eor).any(axis=1), 0] = eor

    def compare(rows: Array) -> None:
        language_model.require_causal(
            trial, model, rows, np.hstack([rows[:, :shared], later]), agree
        )

    retry(compare, tokens)
    for kept in (1, shared - 1, shared, tokens.shape[1] - 1):
        unmoved(
            f"with the words changed from position {kept} on, an earlier logit", np.s_[:, :kept]
        )


@_with_unmoved("thretnet.model.batch", model_cases(Batch(_OUT_OF_STEP)), user_batch=8)
def test_batch(
    trial: Trial, model: Model, tokens: Array, agree: Agree, retry: Retry, unmoved: Unmoved
) -> None:
    retry(partial(language_model.require_independent_rows, model, agree=agree, steps=3), tokens)
    for row in range(min(len(tokens), 3)):
        what = f"with the words of the other rows changed, a logit of row {row}"
        unmoved(what, np.s_[row : row + 1])


@_in_same_arithmetic("thretnet.model.requests", BRIEF, user_batch=4)
def test_requests(
    trial: Trial,
    model: Model,
    tokens: Array,
    others: Array,
    agree: Agree,
    retry: Retry,
    own_arrays: bool = False,
) -> None:
    """The other request has its EORs one place later."""
    eor = model.config["eor"]
    others = np.where(np.roll(tokens, 1, axis=1) == eor, eor, others)
    requests_are_independent(trial, model, tokens, others, agree, retry, own_arrays)


test_state_reuse = _in_same_arithmetic("thretnet.model.state-reuse", BRIEF, user_batch=4)(
    state_is_reusable
)


@model_check("thretnet.model.updates", BRIEF)
def test_updates(
    trial: Trial, config: Config, weights: Weights, seed: int, tokens: Array, agree: Agree
) -> None:
    model, twin = trial.model(config, model_weights(config, seed + 1)), trial.model(config, weights)
    language_model.require_follows_updates(model, twin, weights, tokens, agree)


@model_check("thretnet.model.inputs-unchanged", BRIEF, user_batch=4)
def test_inputs_unchanged(trial: Trial, model: Model, tokens: Array) -> None:
    if model.has(generation(model)):
        model.call(generation(model), tokens, 1)
    language_model.require_own_arrays(trial, model, tokens, ("prefill", *_SCHEDULES))
