"""The values of the actions, and the choice between them."""

from functools import partial

import numpy as np

from seqconform import Inputs, Oracle, Trial, check, normal
from seqconform.conformance.common.weights import scaled, zeroed
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.prisme import ladders
from seqconform.conformance.prisme.part_cases import controller_cases
from seqconform.conformance.prisme.parts import CONTROLLER
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import SLOTS, PrismeConfig
from seqconform.spec.prisme.equations.workspace import GAIN, LOG_SIGMA, WRITES, action_values

_VALUE_AXES = "B T action"
_STOPPED, _SINGLE, _PAIR = "a choice of STOP", "a choice of a single", "a choice of a pair"
_SEVERAL = ((1, 2), (2, 3), (3, 9), (1, 70))


@check("prisme.controller.action-features", controller_cases(neutral=True), examples=8)
def test_action_features(trial: Trial, inputs: Inputs) -> None:
    heads, oracle = CONTROLLER.call(trial, inputs)[0], CONTROLLER.oracle(inputs)[0]
    for name, head in (("ĝ", GAIN), ("log σ̂", LOG_SIGMA)):
        trial.agree(name, heads[..., head], oracle.exact[..., head], oracle, _VALUE_AXES)


@check("prisme.controller.heads", controller_cases(state_scales=(1.0, 1e-3, 6.0)), examples=12)
def test_heads(trial: Trial, inputs: Inputs) -> None:
    CONTROLLER.require_equation(trial, inputs, only=("heads",))


@check(
    "prisme.controller.target-free", controller_cases(shapes=_SEVERAL, budgets=(8, 3)), examples=4
)
def test_target_free(trial: Trial, inputs: Inputs, seed: int) -> None:
    rng, heads = np.random.default_rng(seed), CONTROLLER.call(trial, inputs)[0]
    (row, t), pair = rng.integers(heads.shape[:2]), rng.integers(SLOTS, STOP)
    summary, slots = (normal(rng, inputs[name].shape) for name in ("summary", "slots"))
    summary[row, t] = inputs["summary"][row, t]
    slots[row, t, WRITES[pair]] = inputs["slots"][row, t, WRITES[pair]]
    kept = [*np.flatnonzero(WRITES[pair]), pair]
    after = CONTROLLER.call(trial, inputs, summary=summary, slots=slots)[0]
    what = f"with all else redrawn, a head of actions {list(map(int, kept))} at [B={row}, T={t}]"
    trial.agree(what, after[row, t, kept], heads[row, t, kept], CONTROLLER.oracle(inputs)[0])
    for name, value in (("summary", summary), ("step", int(not inputs["step"]))):
        after = CONTROLLER.call(trial, inputs | {name: value})[0]
        trial.require((after != heads).any(), f"the heads do not depend on the {name}")


@check("prisme.controller.value", controller_cases(), examples=12, needs=("λ and κ both above 0",))
def test_value(trial: Trial, inputs: Inputs) -> None:
    bias = inputs["weights"]["controller.heads.bias"]
    for more_doubt in (0, np.log(within_range(3000)), -8):  # a clamp on log σ̂ shows only far from 0
        shifted = {"controller.heads.bias": bias + more_doubt * (np.arange(4) == LOG_SIGMA)}
        _require_value(trial, inputs | {"weights": inputs["weights"] | shifted})


def _require_value(trial: Trial, inputs: Inputs) -> None:
    config = PrismeConfig(**inputs["config"])
    heads, costs, values, _ = CONTROLLER.call(trial, inputs)
    oracle = Oracle(partial(action_values, config), heads, costs)
    # σ̂ has a long tail, so each Q is judged against the size of its own terms.
    terms = 1 + np.abs(oracle.exact) + np.abs(heads[..., GAIN]).max(axis=-1, keepdims=True)
    what = "against its own heads and cost, Q over the size of its terms"
    trial.close(what, values / terms, oracle.map(lambda each: each / terms), _VALUE_AXES)
    trial.saw("λ and κ both above 0", config.cost_weight and config.risk_weight)


@check("prisme.controller.stop-value", controller_cases(), examples=4)
def test_stop_value(trial: Trial, inputs: Inputs) -> None:
    values = CONTROLLER.call(trial, inputs)[2]
    trial.require(values[..., :STOP].any(), "every Q is 0")
    trial.require(not values[..., STOP].any(), f"Q(STOP) is {values[..., STOP].flat[0]}, not 0")


@check(
    "prisme.controller.greedy",
    controller_cases(spreads=(1.0, 1e-3, 1.0)),
    examples=12,
    needs=(_STOPPED, _SINGLE, _PAIR),
    always=ladders.CONTROLLER[0].over(controller_cases()),
)
def test_greedy(trial: Trial, inputs: Inputs) -> None:
    _, _, values, actions = CONTROLLER.call(trial, inputs)
    trial.require(((actions >= 0) & (actions <= STOP)).all(), "an action id is not in 0 to 24")
    values = np.where(np.arange(STOP + 1) == STOP, 0, values)
    taken = np.take_along_axis(values, actions[..., None], axis=-1)[..., 0]
    what = "against the largest Q, the Q of the choice"
    best = CONTROLLER.oracle(inputs)[2].map(lambda each: each[..., :STOP].max(axis=-1))
    trial.agree(what, taken, values.max(axis=-1), best, "B T")
    trial.saw(_STOPPED, (actions == STOP).any())
    trial.saw(_SINGLE, (actions < SLOTS).any())
    trial.saw(_PAIR, ((actions >= SLOTS) & (actions < STOP)).any())


@check("prisme.controller.stop-tie", controller_cases(neutral=True), examples=2)
def test_stop_tie(trial: Trial, inputs: Inputs) -> None:
    """With only the gain's bias left, σ̂ is 1 and every Q is exactly ĝ − κ."""
    tiny = within_range(1e-30)
    for gain, risk in ((0.0, 0.0), (0.5, 0.5), (tiny, 0.0), (-tiny, 0.0)):
        weights = zeroed(inputs["weights"], "controller.heads.*")
        weights["controller.heads.bias"][GAIN] = gain
        config = inputs["config"] | {"risk_weight": risk}
        actions = CONTROLLER.call(trial, inputs, config=config, weights=weights)[3]
        wrong = "an edit" if gain <= risk else "STOP"
        holds = ((actions == STOP) == (gain <= risk)).all()
        trial.require(holds, f"every edit has Q = {gain - risk:g}, and the choice is {wrong}")


@check("prisme.controller.edit-tie", controller_cases(neutral=True, shapes=_SEVERAL), examples=4)
def test_edit_tie(trial: Trial, inputs: Inputs, seed: int) -> None:
    """Each Q is a slot's first channel, or a pair's mean: a whole number that SiLU leaves as is."""
    slots = inputs["slots"].copy()
    slots[..., 0] = np.random.default_rng(seed).choice([64, 128], slots.shape[:-1])
    for pair_bonus in (0, 64):
        weights = zeroed(inputs["weights"], "*")
        weights["controller.slot_proj.weight"][0, 0] = 1
        weights["controller.heads.weight"][GAIN, 0] = 1
        weights["controller.size_embed.weight"][1, 0] = pair_bonus
        tied = inputs | {"weights": weights, "slots": slots}
        CONTROLLER.require_equation(trial, tied, ["actions"])


@check("prisme.controller.analytic-cost", controller_cases(), examples=4)
def test_analytic_cost(trial: Trial, inputs: Inputs) -> None:
    costs = CONTROLLER.call(trial, inputs)[1]
    trial.require((costs > 0).all(), "a cost is not positive")
    costlier = costs[:, SLOTS:].min(axis=1) > costs[:, :SLOTS].max(axis=1)
    trial.require(costlier.all(), "a pair costs no more than a single")
    others = {name: -2 * inputs[name] for name in ("summary", "slots")}
    after = CONTROLLER.call(trial, inputs | others, weights=scaled(inputs["weights"], -0.7, "*"))[1]
    trial.same("with other weights and slots, a cost", after, costs, "T action")


@check("prisme.controller.causal-cost", controller_cases(shapes=_SEVERAL), examples=4)
def test_causal_cost(trial: Trial, inputs: Inputs) -> None:
    costs, positions = CONTROLLER.call(trial, inputs)[1], inputs["positions"]
    for t in (positions.argmin(), positions.argmax()):
        single = {name: inputs[name][:1, t, None] for name in ("summary", "slots")}
        alone = CONTROLLER.call(trial, inputs | single, positions=positions[t, None])[1][0]
        what = f"against position {positions[t]} alone, its cost"
        trial.agree(what, costs[t], alone, CONTROLLER.oracle(inputs)[1][t], "action")


@check("prisme.controller.cost", controller_cases(), examples=10)
def test_cost(trial: Trial, inputs: Inputs) -> None:
    CONTROLLER.require_equation(trial, inputs, ["costs"])
