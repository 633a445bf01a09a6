"""What must hold of PRISME's oracle, worked out without it."""

import numpy as np
import pytest

from seqconform.conformance.common.weights import zeroed
from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.prisme.weights import BRANCHES, draw_weights
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.equations.backbone import backbone, rotate
from seqconform.spec.prisme.equations.model import GREEDY, run
from seqconform.spec.prisme.equations.workspace import choose, edit, readout

CONFIG = PrismeConfig(
    vocab=11,
    d_model=16,
    n_layers=2,
    n_heads=4,
    n_kv_heads=2,
    head_dim=4,
    d_ff=7,
    workspace_width=6,
    workspace_heads=3,
    workspace_ff=5,
    max_budget=3,
)
TOKENS = np.random.default_rng(1).integers(11, size=(2, 7))


@pytest.fixture
def weights():
    """A controller that never stops."""
    drawn = widened(draw_weights(np.random.default_rng(0), CONFIG))
    drawn["controller.heads.bias"][0] += 20
    return drawn


def test_rotation_turns_each_channel_with_the_one_half_a_head_away():
    turned = rotate(np.tile([1.0, 2.0, 0.0, 0.0], (1, 4, 1, 1)))[0, 3, 0]
    expected = [np.cos(3), 2 * np.cos(0.03), np.sin(3), 2 * np.sin(0.03)]
    np.testing.assert_allclose(turned, expected)


@pytest.mark.parametrize(("proposal", "written"), [(0.0, 0.0), (0.4, 0.05), (-7.0, -0.125)])
def test_a_write_is_half_of_eta_max_times_the_clipped_change(weights, proposal, written):
    weights = zeroed(weights, *BRANCHES, "*ctx_proj*", "editor.gate.*")
    weights["editor.ctx_proj.bias"] += proposal
    slots, bank = np.full((1, 1, 16, 6), -0.0), np.ones((1, 1, 6))
    after = edit(CONFIG, weights, slots, bank, bank, np.array([[17]]), 0)[0, 0]
    np.testing.assert_allclose(after[2:4], written)
    assert np.delete(after, [2, 3], axis=0).tobytes() == slots[0, 0, :14].tobytes()


def test_stop_wins_at_zero_and_the_lowest_id_among_equals():
    values = np.zeros((3, 25))
    values[1, :STOP], values[2, [5, 20]] = -1.0, 1e-300
    assert choose(values).tolist() == [STOP, STOP, 5]


def test_without_a_query_the_readout_is_the_change_in_the_mean_slot(weights):
    initial, final = np.random.default_rng(2).normal(size=(2, 1, 1, 16, 6))
    expected = (final - initial).mean(axis=2) @ weights["readout.out_proj.weight"].T
    found = readout(CONFIG, weights, np.zeros((1, 1, 6)), initial, final)
    np.testing.assert_allclose(found, expected)


def test_a_prefix_of_one_row_has_the_logits_of_the_whole(weights):
    whole = run(CONFIG, weights, TOKENS)
    assert (whole.depths == 3).all()
    np.testing.assert_allclose(run(CONFIG, weights, TOKENS[1:, :4]).logits, whole.logits[1:, :4])


def test_the_three_bypasses_give_the_backbone_exactly(weights):
    plain = backbone(CONFIG, weights, TOKENS)
    assert (run(CONFIG, weights, TOKENS).logits != plain).all()
    for config, each in (
        (CONFIG.model_copy(update={"max_budget": 0}), weights),
        (CONFIG.model_copy(update={"cost_weight": 1e3}), weights),
        (CONFIG, zeroed(weights, "readout.out_proj*")),
    ):
        assert run(config, each, TOKENS).logits.tobytes() == plain.tobytes()


def test_a_given_stop_is_absorbing_and_changes_only_its_own_position(weights):
    trace = np.full((*TOKENS.shape, 8), GREEDY)
    trace[1, 2, :3] = 19, STOP, 4
    free, led = run(CONFIG, weights, TOKENS), run(CONFIG, weights, TOKENS, trace)
    assert led.actions[1, 2].tolist() == [19] + 7 * [STOP]
    assert np.argwhere((led.logits != free.logits).any(axis=-1)).tolist() == [[1, 2]]
