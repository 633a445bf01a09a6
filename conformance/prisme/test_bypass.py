"""The three ways in which the model is exactly its backbone."""

from collections import Counter

import numpy as np

from seqconform import Array, Trial
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.language_model import AXES
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.sizes import unfitted
from seqconform.conformance.common.weights import scaled
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.prisme.configs import UNGROUPED
from seqconform.conformance.prisme.fixtures import model_check
from seqconform.conformance.prisme.model import FULL_BUDGET, NO_EDIT, ModelOracle, by_every_route
from seqconform.conformance.prisme.model_cases import model_cases
from seqconform.conformance.prisme.weights import draw_weights
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import SLOTS, PrismeConfig
from seqconform.spec.tensor import Weights

_SHAPES = ((1, 2), (3, 5), (2, 17), (1, 70))


def _require_bypass(trial: Trial, model: Model, tokens: Array, where: Array) -> None:
    """The positions `where` [B,T] have the bits of budget 0."""
    found = by_every_route(model, tokens)
    bypass = by_every_route(trial.model({**model.config, "max_budget": 0}, model.weights), tokens)
    for what, logits in found.items():
        held = np.where(where[:, : logits.shape[1], None], logits, bypass[what])
        trial.same(f"against budget 0, {what}", held, bypass[what], AXES)


@model_check(
    "prisme.bypass.budget-zero",
    unfitted(model_cases(neutral=True, shapes=_SHAPES[:3], budgets=(0,)), "max_budget"),
    examples=2,
)
def test_budget_zero(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    model = trial.model(config, weights)
    if trial.loads_weights:
        ModelOracle(config, weights, tokens).require_logits(trial, "logits", model.forward(tokens))
    if model.has("forward_traced"):
        actions = model.call("forward_traced", tokens)[1]
        trial.require((actions == STOP).all(), "the trace holds an edit")
    # Whatever reads these overflows, and multiplying its result by zero does not hide that.
    wild = scaled(weights, within_range(-1e30), "bank.*", "editor.*", "controller.*", "readout.*")
    settings = {"eta_max": 9.0, "clip": 1e3, "cost_weight": 0.01, "risk_weight": 0.0}
    found = by_every_route(trial.model(config | settings, wild), tokens)
    for what, logits in by_every_route(model, tokens).items():
        trial.same(f"with another workspace, {what}", found[what], logits, AXES)


@model_check(
    "prisme.bypass.no-slots",
    unfitted(
        model_cases(
            shapes=((16, 16),), budgets=(0,), heads=UNGROUPED[:1], workspaces=((128, 2, 9),)
        ),
        "max_budget",
    ),
    examples=0,
)
def test_no_slots(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    """The slots would be by far the largest array, so a narrow workspace shows what else is."""
    narrow = PrismeConfig(**config | {"workspace_width": config["workspace_heads"]})
    narrow_weights = draw_weights(np.random.default_rng(0), narrow)
    wide, slim = trial.model(config, weights), trial.model(narrow.model_dump(), narrow_weights)

    def sizes_of(model: Model, method: str, rows: Array) -> list[int]:
        states = [[] if method == "forward" else [model.init_state(len(rows))] for _ in range(2)]
        model.call(method, rows, *states[0])  # whatever is set up once is set up now
        return model.allocated(method, rows, *states[1])

    def allocated(model: Model, method: str, rows: Array) -> int:
        """Apart from copies of weights, and from a state, which may be a preallocated cache."""
        sizes, of_a_state = sizes_of(model, method, rows), model.allocated("init_state", len(rows))
        of_weights = (
            sizes_of(model, method, rows[:1, :1])
            if trial.supports("B", 1) and trial.supports("T", 1)
            else [0]
        )
        if len(sizes) == 1:  # NumPy's peak
            return sizes[0] - max(
                (each for each in of_a_state + of_weights if each <= sizes[0]), default=0
            )
        return max(Counter(sizes) - Counter(of_a_state) - Counter(of_weights), default=0)

    for method in filter(wide.has, ("forward", "extend", "step")):
        rows = tokens[:, :1] if method == "step" else tokens
        slots = 4 * rows.size * SLOTS * config["workspace_width"]
        extra = allocated(wide, method, rows) - allocated(slim, method, rows)
        message = f"`{method}` allocates {extra:,} bytes for the workspace; the slots are {slots:,}"
        trial.require(extra < slots / 4, message)


@model_check(
    "prisme.bypass.no-edit",
    model_cases(neutral=True, shapes=_SHAPES, layers=(1,), budgets=(1, 3)),
    examples=4,
    needs=(NO_EDIT, FULL_BUDGET),
)
def test_no_edit(trial: Trial, model: Model, oracle: ModelOracle, tokens: Array) -> None:
    clear = ~oracle.rivals(oracle.greedy)[:, :, 0].any(axis=-1)
    _require_bypass(trial, model, tokens, clear & (oracle.greedy.depths == 0))
    oracle.record_depths(trial)


@model_check(
    "prisme.bypass.zero-output",
    model_cases(shapes=_SHAPES, layers=(1,), budgets=(1, 3), silence=("readout.out_proj*",)),
    examples=4,
    needs=(FULL_BUDGET,),
)
def test_zero_output(trial: Trial, model: Model, oracle: ModelOracle, tokens: Array) -> None:
    _require_bypass(trial, model, tokens, np.full(tokens.shape, True))
    oracle.record_depths(trial)
