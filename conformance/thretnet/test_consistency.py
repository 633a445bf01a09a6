"""The model against itself: however it is called, a row gets the same logits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common import language_model
from conformance.common.language_model import AXES
from conformance.common.purity import require_inputs_unchanged
from conformance.harness.check import check
from conformance.harness.comparator import Limit
from conformance.harness.outcomes import Declined, Violation
from conformance.harness.trial import Model, Trial
from conformance.thretnet import limits
from conformance.thretnet.drawing.rows import LAYOUTS, OPTIONS, Batch, model_cases, words
from conformance.thretnet.drawing.weights import model_weights
from spec.tensor import Array

UNEVEN = model_cases(Batch(("complete", "empty prompt", "no EOR"), 7), options=OPTIONS[:2])
BRIEF = model_cases(Batch(("empty prompt",), 4))  # it still reaches finalization
_FURTHER_ROWS = 7


def _model(trial: Trial, config: dict[str, Any], seed: int) -> Model:
    return trial.model(config, model_weights(config, seed))


def _others(config: dict[str, Any], seed: int, tokens: Array) -> Array:
    """Other words, with the EORs one place later."""
    fresh = words(np.random.default_rng(seed), config, *tokens.shape)
    return np.where(np.roll(tokens, 1, axis=1) == config["eor"], config["eor"], fresh)


def _despite_chaos(
    trial: Trial, config: dict[str, Any], tokens: Array, agree: Callable[[Array, Limit], None]
) -> None:
    """Run `agree(tokens, limit)`, which compares the model with itself.

    Weights that are not ours may magnify rounding without bound on some rows. So a difference is
    tried again with other words between the same EORs: only a fault shows on all of them.
    """
    if trial.loads_weights:
        return agree(tokens, limits.MODEL)
    for attempt in range(_FURTHER_ROWS):
        try:
            return agree(tokens, limits.OWN_WEIGHTS)
        except Violation as violation:
            if "NaN" in str(violation):
                raise
        trial.margins.clear()
        fresh = words(np.random.default_rng(attempt), config, *tokens.shape)
        tokens = np.where(tokens == config["eor"], tokens, fresh)
    agree(tokens, limits.OWN_WEIGHTS)


@check("thretnet.model.prefill", UNEVEN, examples=1, simplest=False)
def test_prefill(trial: Trial, config: dict[str, Any], seed: int, tokens: Array) -> None:
    model = _model(trial, config, seed)

    def agree(rows: Array, limit: Limit) -> None:
        logits, _ = model.call("prefill", rows)
        trial.close("against `forward`, a logit", logits, model.forward(rows), limit, AXES)

    _despite_chaos(trial, config, tokens, agree)


@check("thretnet.model.cuts", UNEVEN, examples=2, simplest=False)
def test_cuts(trial: Trial, config: dict[str, Any], seed: int, tokens: Array) -> None:
    model = _model(trial, config, seed)
    schedules = list(filter(model.has, ("forward_by_cuts", "forward_by_regions")))
    if not schedules:
        raise Declined("the model has neither forward_by_cuts nor forward_by_regions")

    def agree(rows: Array, limit: Limit) -> None:
        expected = model.forward(rows)
        for method in schedules:
            what = f"against `forward`, a logit of `{method}`"
            trial.close(what, model.call(method, rows), expected, limit, AXES)

    _despite_chaos(trial, config, tokens, agree)


@check(
    "thretnet.model.extend",
    model_cases(Batch(LAYOUTS[:3]), pieces=st.sampled_from(([3, 1, 2, 2], [1, 3, 4], [4, 2, 2]))),
    examples=1,
    simplest=False,
)
def test_extend(
    trial: Trial, config: dict[str, Any], seed: int, tokens: Array, pieces: list[int]
) -> None:
    model = _model(trial, config, seed)

    def agree(rows: Array, limit: Limit) -> None:
        found, (expected, _) = language_model.in_pieces(model, rows, pieces), model.steps(rows)
        trial.close("against single steps, a logit", found, expected, limit, AXES)

    _despite_chaos(trial, config, tokens, agree)


@check(
    "thretnet.model.causal",
    model_cases(Batch(("complete", "adjacent EORs", "no EOR"), 12)),
    examples=1,
    simplest=False,
)
def test_causal(trial: Trial, config: dict[str, Any], seed: int, tokens: Array) -> None:
    """The rows are in different regions at the change, and gain or lose EORs after it."""
    shared, rng = tokens.shape[1] // 2, np.random.default_rng(seed)
    altered = np.concatenate([tokens[:, :shared], words(rng, config, *tokens[:, shared:].shape)], 1)
    without_eor = ~(tokens == config["eor"]).any(axis=1)
    altered[without_eor, shared] = config["eor"]
    model = _model(trial, config, seed)

    def agree(rows: Array, limit: Limit) -> None:
        altered[:, :shared] = rows[:, :shared]
        language_model.require_causal(trial, model, rows, altered, limit)

    _despite_chaos(trial, config, tokens, agree)


@check(
    "thretnet.model.batch",
    model_cases(Batch(("complete", "adjacent EORs", "no EOR"))),
    examples=1,
    simplest=False,
)
def test_batch(trial: Trial, config: dict[str, Any], seed: int, tokens: Array) -> None:
    model = _model(trial, config, seed)
    agree = partial(language_model.require_independent_rows, trial, model, steps=3)
    _despite_chaos(trial, config, tokens, agree)


@check("thretnet.model.requests", BRIEF, examples=1, simplest=False)
def test_requests(trial: Trial, config: dict[str, Any], seed: int, tokens: Array) -> None:
    model, others = _model(trial, config, seed), _others(config, seed, tokens)

    def agree(rows: Array, limit: Limit) -> None:
        language_model.require_independent_requests(trial, model, rows, others, limit)

    _despite_chaos(trial, config, tokens, agree)


@check("thretnet.model.state-reuse", BRIEF, examples=1, simplest=False)
def test_state_reuse(trial: Trial, config: dict[str, Any], seed: int, tokens: Array) -> None:
    others = words(np.random.default_rng(seed), config, *tokens.shape)
    model = _model(trial, config, seed)

    def agree(rows: Array, limit: Limit) -> None:
        language_model.require_reusable_state(trial, model, rows, others, limit)

    _despite_chaos(trial, config, tokens, agree)


@check("thretnet.model.updates", BRIEF, examples=1, simplest=False)
def test_updates(trial: Trial, config: dict[str, Any], seed: int, tokens: Array) -> None:
    model, twin = _model(trial, config, seed + 1), _model(trial, config, seed)
    weights = model_weights(config, seed)
    language_model.require_follows_updates(trial, model, twin, weights, tokens, limits.MODEL)


@check("thretnet.model.inputs-unchanged", BRIEF, examples=1, simplest=False)
def test_inputs_unchanged(trial: Trial, config: dict[str, Any], seed: int, tokens: Array) -> None:
    model = _model(trial, config, seed)
    for method in filter(
        model.has, ("forward", "prefill", "forward_by_cuts", "forward_by_regions")
    ):
        model.call(method, tokens)
    _, state = model.steps(tokens[:, :2])
    if model.has("extend"):
        model.extend(tokens[:, 2:], state)
    if model.has("generate"):
        model.call("generate", tokens, 1)
    require_inputs_unchanged(trial)
