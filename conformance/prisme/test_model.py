"""The model against its equations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqconform import Array, Trial
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.drawing import rarely
from seqconform.conformance.common.effects import require_gradient
from seqconform.conformance.common.gradients import require_gradients
from seqconform.conformance.common.language_model import AXES, agreement
from seqconform.conformance.common.model_checks import backward_of
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.sizes import Sizes, unfitted
from seqconform.conformance.common.weights import matching, zeroed
from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.prisme.configs import GROUPED, UNGROUPED, WORKSPACES
from seqconform.conformance.prisme.fixtures import model_check
from seqconform.conformance.prisme.ladders import model_gradient_sizes, trace_sizes
from seqconform.conformance.prisme.model import (
    EARLY_STOP,
    FULL_BUDGET,
    MIXED,
    NO_EDIT,
    TRACE_AXES,
    ModelOracle,
    by_every_route,
)
from seqconform.conformance.prisme.model_cases import RISING, SHAPES, model_cases
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import BUDGET_CAP, PrismeConfig
from seqconform.spec.prisme.equations.backbone import residual_stream
from seqconform.spec.prisme.equations.workspace import GAIN, PREDICTED_COST, bank, controller
from seqconform.spec.tensor import Weights

_TEMPTED = "a stopped position with a later Q above 0"
_LAST_EDIT = "an eighth edit"
_GRADIENT_GROUPS = (
    *("*embed_tokens*", "backbone.*norm*", "backbone.*self_attn*", "backbone.*mlp*"),
    *("bank.[kv]_proj*", "bank.[nzs]*", "editor.c*", "editor.slot*", "editor.mlp*", "editor.gate*"),
    "readout.*",
)
_FEW_EDITS = model_cases(neutral=True, shapes=((2, 5),), layers=(1,), budgets=(1, 2))
_SMALL: dict[str, Any] = {"heads": (UNGROUPED[0], GROUPED[0]), "workspaces": WORKSPACES[:4]}


@model_check("prisme.model.correction", model_cases(neutral=True), examples=5, needs=MIXED)
def test_correction(trial: Trial, model: Model, oracle: ModelOracle) -> None:
    oracle.require_forward(trial, model)


_VARIED = model_cases(
    shapes=((1, 1), *SHAPES, (5, 3), (2, 65), (1, 300)),
    scales=(1.0, 1e-3, 30.0),
    budgets=(2, 8, 0, 1, 3, 5, 8, 7, 4),
)
_STRAGGLERS = model_cases(shapes=((3, 40),), stopping=0.98, drifts=(RISING,), budgets=(3,))


@model_check(
    "prisme.model.equations",
    rarely(10).flatmap(lambda rare: _STRAGGLERS if rare else _VARIED),
    examples=10,
    needs=(*MIXED, EARLY_STOP),
    user_rows=130,
)
def test_equations(trial: Trial, model: Model, oracle: ModelOracle) -> None:
    oracle.require_forward(trial, model)


@model_check(
    "prisme.model.trace",
    model_cases(shapes=(*SHAPES, (1, 130)), budgets=(2, 8, 0, 1, 5, 8)),
    examples=6,
    needs=(*MIXED, EARLY_STOP),
    always=trace_sizes,
    user_batch=20,
)
def test_trace(trial: Trial, model: Model, oracle: ModelOracle, tokens: Array) -> None:
    """Follow the model's own trace, and hold each of its actions to the best one's Q."""
    logits, actions, values = model.call("forward_traced", tokens)
    trial.require(((actions >= 0) & (actions <= STOP)).all(), "an action id is not in 0 to 24")
    result, along = oracle.following(actions), oracle.along(actions)
    trial.same("an action after STOP or beyond the budget", actions, result.actions, TRACE_AXES)
    taken, best = result.chosen_values, result.values.max(axis=-1)
    what = "against the best action's, the Q of the action taken"
    trial.agree(what, taken, best, along[1], TRACE_AXES)
    trial.agree("a traced Q", values, taken, along[1], TRACE_AXES)
    trial.close("a traced logit", logits, along[0], AXES)
    oracle.record_depths(trial)


@model_check(
    "prisme.model.budget",
    model_cases(neutral=True, shapes=((2, 3),), layers=(1,), budgets=(1, 8, 3, 7)),
    examples=4,
    needs=(FULL_BUDGET,),
)
def test_budget(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    eager = weights["controller.heads.bias"] + 10 * (np.arange(4) == GAIN).astype(np.float32)
    weights = {**weights, "controller.heads.bias": eager}
    model, oracle = trial.model(config, weights), ModelOracle(config, weights, tokens)
    oracle.require_forward(trial, model)
    if model.has("forward_traced"):
        edits = model.call("forward_traced", tokens)[1] != STOP
        trial.same("whether a step is an edit", edits, oracle.greedy.actions != STOP, TRACE_AXES)


@model_check("prisme.model.stop-tie", unfitted(_FEW_EDITS, "cost_weight", "max_budget"), examples=1)
def test_stop_tie(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    """With only the gain's bias left, every Q is exactly that bias."""
    config, weights = config | {"risk_weight": 0.0}, zeroed(weights, "controller.heads.*")
    bypass = by_every_route(trial.model(config | {"max_budget": 0}, weights), tokens)
    tied = by_every_route(trial.model(config, weights), tokens)
    oracle = ModelOracle(config | {"max_budget": 0}, weights, tokens).along()[0]
    for what, logits in tied.items():
        against = f"against budget 0, with every Q at 0, {what}"
        trial.agree(against, logits, bypass[what], oracle, AXES)
    weights["controller.heads.bias"][GAIN] = within_range(1e-30)
    for what, logits in by_every_route(trial.model(config, weights), tokens).items():
        edited = (logits != tied[what]).any()
        trial.require(edited, f"with every Q just above 0, {what} has no edit")


@model_check("prisme.model.cost", unfitted(_FEW_EDITS, "cost_weight"), examples=1)
def test_cost(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    """Every ĝ is above 0, but below λ times any cost that a model could have. ĉ says otherwise."""
    config, weights = config | {"risk_weight": 0.0}, zeroed(weights, "controller.heads.*")

    def logits(cost_weight: float, gain: float, predicted_cost: float) -> dict[str, Array]:
        bias = np.zeros(4, np.float32)
        bias[GAIN], bias[PREDICTED_COST] = gain, predicted_cost
        priced, biased = {"cost_weight": cost_weight}, {"controller.heads.bias": bias}
        return by_every_route(trial.model(config | priced, weights | biased), tokens)

    tiny, oracle = within_range(1e-9), ModelOracle(config | {"max_budget": 0}, weights, tokens)
    stopped, free, costly = logits(0.0, -1, 0), logits(0.0, tiny, 8), logits(1e3, tiny, -8)
    for what, found in costly.items():
        trial.require((free[what] != stopped[what]).any(), f"at λ = 0, {what} has no edit")
        against = f"against no edit, where each costs more than it gains, {what}"
        trial.agree(against, found, stopped[what], oracle.along()[0], AXES)


@model_check("prisme.model.edit-tie", unfitted(_FEW_EDITS, "cost_weight"), examples=2)
def test_edit_tie(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    """A Q is a whole number that its size alone decides: all edits tie, or all the pairs do."""
    for pair_bonus in (0, 64):
        tied = zeroed(weights, "controller.*")
        tied["controller.heads.bias"][GAIN] = 4
        tied["controller.heads.weight"][GAIN, 0] = 1
        tied["controller.size_embed.weight"][1, 0] = pair_bonus
        oracle = ModelOracle(config, tied, tokens).along()[0]
        for what, logits in by_every_route(trial.model(config, tied), tokens).items():
            what = f"with {'the pairs' if pair_bonus else 'all edits'} tied, {what}"
            trial.close(what, logits, oracle[:, : logits.shape[1]], AXES)


def _tempted(oracle: ModelOracle) -> Array:
    """[B,T]: the positions that stopped before the last step, and would choose an edit there."""
    config, weights, greedy = PrismeConfig(**oracle.config), widened(oracle.weights), oracle.greedy
    summary = bank(config, weights, residual_stream(config, weights, oracle.tokens))[2]
    assert greedy.slots is not None
    positions, last = np.arange(oracle.tokens.shape[1]), config.max_budget - 1
    choice = controller(config, weights, summary, greedy.slots, positions, last)[3]
    return (greedy.depths < last) & (choice != STOP)


@model_check(
    "prisme.model.no-resuming",
    model_cases(drifts=(RISING, 1.0), shapes=((2, 17),), stopping=0.5, budgets=(8,), **_SMALL),
    examples=2,
    needs=(_TEMPTED,),
    simplest=False,
)
def test_no_resuming(trial: Trial, model: Model, oracle: ModelOracle) -> None:
    oracle.require_forward(trial, model)
    # A loop may end once all have stopped, and the correction may hang on the first action.
    depths = oracle.greedy.depths
    trial.saw(_TEMPTED, (_tempted(oracle) & (depths > 0)).any() and depths.max() == BUDGET_CAP)


@model_check(
    "prisme.model.stop-absorbing",
    model_cases(drifts=(RISING,), shapes=SHAPES[1:4], layers=(1,)),
    examples=3,
    needs=(NO_EDIT, _TEMPTED),
)
def test_stop_absorbing(trial: Trial, model: Model, oracle: ModelOracle, tokens: Array) -> None:
    logits, actions, _ = model.call("forward_traced", tokens)
    stopped = np.cumsum(actions == STOP, axis=-1).astype(bool)
    trial.same("an action after STOP", actions, np.where(stopped, STOP, actions), TRACE_AXES)
    unedited = trial.model(oracle.config | {"max_budget": 0}, oracle.weights)
    bypass = unedited.call("forward_traced", tokens)[0]
    what = "against budget 0, a logit of a position that began with STOP"
    agree = agreement(trial, oracle.along()[0])
    agree(what, np.where(stopped[..., :1], logits, bypass), bypass)
    trial.saw(NO_EDIT, stopped[..., 0].any())
    trial.saw(_TEMPTED, (_tempted(oracle) & stopped[..., 0]).any())


def _require_model_gradients(
    trial: Trial, oracle: ModelOracle, groups: list[list[str]], seed: int, rung: Sizes | None = None
) -> Mapping[str, Array]:
    """A position at a near-tie is left out of the loss, since either choice's gradient is right."""
    greedy, model = oracle.greedy, trial.model(oracle.config, oracle.weights)

    def logits(weights: Weights) -> Array:
        return oracle.following(greedy.actions, weights).logits

    backward, clear = backward_of(model, oracle.tokens), [~oracle.tied[..., None]]
    found = require_gradients(trial, backward, logits, oracle.weights, seed, groups, clear, rung)
    oracle.record_depths(trial)
    return found


@model_check(
    "prisme.model.gradient",
    model_cases(shapes=((2, 3), (1, 6)), budgets=(2, 3, 0, BUDGET_CAP), **_SMALL),
    examples=4,
    needs=(NO_EDIT, FULL_BUDGET, _LAST_EDIT),
    always=model_gradient_sizes,
    user_batch=4,
)
def test_gradient(
    trial: Trial, oracle: ModelOracle, weights: Weights, seed: int, rung: Sizes | None = None
) -> None:
    groups = [matching(weights, each) for each in _GRADIENT_GROUPS]
    found = _require_model_gradients(trial, oracle, groups, seed, rung)
    trial.saw(_LAST_EDIT, ((oracle.greedy.depths == BUDGET_CAP) & ~oracle.tied).any())
    for name in matching(found, "controller.*"):
        trial.require(not found[name].any(), f"the logits give {name} a gradient")


@model_check(
    "prisme.model.first-gradient",
    model_cases(shapes=((2, 3),), budgets=(2,), silence=("readout.out_proj*",), **_SMALL),
    examples=1,
    needs=(FULL_BUDGET,),
)
def test_first_gradient(trial: Trial, oracle: ModelOracle, weights: Weights, seed: int) -> None:
    groups = [["readout.out_proj.weight"], matching(weights, "backbone.*")]
    found = _require_model_gradients(trial, oracle, groups, seed)
    if oracle.greedy.depths[~oracle.tied].any():  # bfloat16's limit would pass a gradient of zero
        require_gradient(trial, found, "readout.out_proj.weight", "edited positions")
