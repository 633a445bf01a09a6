"""Either side of a near-tie passes, and a worse action does not."""

from types import SimpleNamespace

import numpy as np
import pytest

from evidence.grading import grade
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import Violation
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.conformance.prisme.model import ModelOracle, despite_near_ties
from seqconform.conformance.prisme.weights import draw_weights
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.equations.model import GREEDY

CONFIG = PrismeConfig(
    vocab=11,
    d_model=8,
    n_layers=1,
    n_heads=2,
    n_kv_heads=1,
    head_dim=4,
    d_ff=7,
    workspace_width=6,
    workspace_heads=3,
    workspace_ff=5,
    max_budget=2,
    cost_weight=0.0,
)
TOKENS = np.array([[3, 1, 4], [5, 9, 2]])


@pytest.fixture
def trial():
    adapter = SimpleNamespace(plan=Plan(target="unused"), specs=Specs())
    return Trial(adapter, Specs().clauses["prisme.model.trace"])


def flat_oracle(gain):
    """Every single has Q = gain, and every pair about 0.002 less."""
    weights = draw_weights(np.random.default_rng(0), CONFIG)
    for name in ("in_proj.weight", "in_proj.bias", "slot_proj.weight", "size_embed.weight"):
        weights[f"controller.{name}"][:] = 0
    weights["controller.size_embed.weight"][1] = -0.004 * weights["controller.heads.weight"][0]
    weights["controller.heads.bias"][0] = gain
    return ModelOracle(CONFIG.model_dump(), weights, TOKENS)


def parted(oracle, actions):
    trace = np.full((*TOKENS.shape, 8), GREEDY)
    trace[1, 1, : len(actions)] = actions
    result = oracle.following(trace)
    assert np.abs(result.logits - oracle.greedy.logits).max() > 1e-3
    return result


def require_trace(oracle, trial, logits, run):
    """Grade a model that answers with these logits, and with the trace of `run`."""
    answer = logits, run.actions, run.chosen_values
    trial.model = lambda config, weights: SimpleNamespace(call=lambda method, tokens: answer)
    case = {"config": oracle.config, "weights": oracle.weights, "tokens": TOKENS}
    built_in_suite("prisme").checks["prisme.model.trace"].run(trial, case)


GRADERS = {
    "untraced": lambda oracle, trial, run: oracle.require_logits(trial, "logits", run.logits),
    "traced": lambda oracle, trial, run: require_trace(oracle, trial, run.logits, run),
}


@pytest.mark.parametrize("grade", GRADERS.values(), ids=GRADERS)
@pytest.mark.parametrize(
    ("gain", "actions"), [(1.0, [7]), (1.0, [2, 9]), (1e-9, [STOP]), (-1e-9, [3, STOP])]
)
def test_an_action_within_rounding_of_the_best_passes(trial, grade, gain, actions):
    oracle = flat_oracle(gain)
    grade(oracle, trial, parted(oracle, actions))
    assert trial.decisive


@pytest.mark.parametrize("grade", GRADERS.values(), ids=GRADERS)
@pytest.mark.parametrize(("gain", "actions"), [(1.0, [16]), (0.002, [STOP]), (-0.002, [3])])
def test_a_slightly_worse_action_fails(trial, grade, gain, actions):
    oracle = flat_oracle(gain)
    with pytest.raises(Violation):
        grade(oracle, trial, parted(oracle, actions))


def test_a_trace_must_be_the_one_behind_the_logits(trial):
    oracle = flat_oracle(1.0)
    claimed = parted(oracle, [7])
    with pytest.raises(Violation, match="a traced logit"):
        require_trace(oracle, trial, oracle.greedy.logits, claimed)


def compare_with_itself(trial, error_at):
    def agreement(tokens):
        expected = np.ones((*tokens.shape, 4))
        found = expected + error_at(tokens)[..., None]
        trial.close("logits", found, Oracle(np.abs, expected), "B T vocab")

    despite_near_ties(trial, agreement, CONFIG.vocab, TOKENS)


def test_a_lone_difference_that_does_not_recur_is_a_near_tie(trial):
    compare_with_itself(trial, lambda tokens: tokens == 9)
    assert [margin.error for margin in trial.margins] == [0]


@pytest.mark.parametrize(
    "error_at",
    [
        lambda tokens: np.arange(3) == 1 + 0 * tokens,
        lambda tokens: np.isin(tokens, (9, 4)),
        lambda tokens: np.where(tokens == 9, np.nan, 0),
    ],
    ids=["one position, always", "two positions", "a NaN"],
)
def test_any_other_difference_is_a_fault(trial, error_at):
    with pytest.raises(Violation):
        compare_with_itself(trial, error_at)


@pytest.mark.parametrize(
    ("mutant", "clause"),
    [
        ("unmasked_bank", "model.causal"),
        ("old_state_grows", "cache.reuse"),
        ("step_skips_workspace", "cache.step"),
        ("baseline_detached", "model.gradient"),
        ("zero_correction_skipped", "model.first-gradient"),
    ],
)
def test_the_near_ties_of_bfloat16_do_not_excuse_a_gross_fault(mutant, clause):
    plan = Plan(target=f"evidence.mutants:prisme_{mutant}", dtype="bfloat16")
    (result,) = grade(plan, [f"prisme.{clause}"])
    assert result.status == "fail"
