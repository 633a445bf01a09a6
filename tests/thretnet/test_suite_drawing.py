"""ThRetNet's drawn weights and rows make every path matter."""

import numpy as np
import pytest

from seqconform.conformance.common.weights import shuffled
from seqconform.conformance.numerics.comparator import limit, rms
from seqconform.conformance.thretnet.model import logits
from seqconform.conformance.thretnet.model_cases import LAYOUTS, region_masks, rows
from seqconform.conformance.thretnet.part_cases import ONE_SIGN, cell_inputs, sequence
from seqconform.conformance.thretnet.parts import CELL
from seqconform.conformance.thretnet.weights import REGIMES, model_weights
from seqconform.spec.maths import under
from seqconform.spec.thretnet.banks import BANKS, BRANCHES
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations import memory, model
from seqconform.spec.thretnet.geometry import LAYERS, SCORE_MASS_RANGE
from tests.drawn import limits_moved

CONFIG = ThRetNetConfig(vocab=23, eor=5)
ROW = np.array([[3, 1, 5, 2, 4, 5, 1, 2]])
ROOM = 10  # a changed tensor must move the result by this many limits


def user_of(name):
    """The last branch that uses a layer's tensor."""
    for branch in reversed(BANKS):
        own_writer = name.startswith(f"write.{branch}.") or not name.startswith("write.")
        if own_writer and ("reasoning" not in name or BRANCHES[branch].phase == "reasoning"):
            return branch


@pytest.mark.parametrize("regime", REGIMES)
def test_each_tensor_of_a_drawn_cell_moves_its_output(regime):
    call = {"config": {}, "form": "parallel", "batch": 1, "length": 3, "start": 2, "seed": 1}
    calls = {b: cell_inputs(call | {"branch": b, "regime": regime}) for b in BANKS}
    before = {branch: CELL.oracle(inputs)[0] for branch, inputs in calls.items()}
    for name in calls["F"]["weights"]:
        inputs = calls[user_of(name)]
        after = CELL.oracle(inputs, weights=shuffled(inputs["weights"], name))[0].exact
        assert limits_moved(after, before[user_of(name)]) > ROOM, name


@pytest.fixture(scope="module", params=[False, True], ids=["ordinary", "faint"])
def weights(request):
    return model_weights(CONFIG.model_dump(), 1, faint=request.param)


def test_each_tensor_of_a_drawn_model_moves_the_stream_that_it_acts_on(weights, monkeypatch):
    """Running the whole model for each of 600 tensors is too slow, so only its cell runs again."""
    oracle = logits(CONFIG.model_dump(), weights, ROW)
    share = limit(oracle) / rms(oracle.exact)
    calls, cell = [], model.cell
    monkeypatch.setattr(model, "cell", lambda *given: calls.append(given) or cell(*given))
    model.observe(CONFIG, weights, ROW, ROW.size)
    for layer in range(LAYERS):
        of_branch = dict(zip(BANKS, calls[layer::LAYERS], strict=True))
        before = {branch: cell(*given)[0] for branch, given in of_branch.items()}
        own = under(f"layers.{layer}.", weights)
        for name in own:
            config, _, *rest = of_branch[user_of(name)]
            after, stream = cell(config, shuffled(own, name), *rest)[0], before[user_of(name)]
            assert np.abs(after - stream).max() > ROOM * share * rms(stream), (layer, name)


def test_the_outer_tensors_and_the_first_and_last_layers_move_the_logits(weights):
    before = logits(CONFIG.model_dump(), weights, ROW)
    outer = [name for name in weights if not name.startswith(("layers.", "head."))]
    for name in (*outer, "layers.0.write.P_F.key", "layers.12.read.finalization.R"):
        after = model.observe(CONFIG, shuffled(weights, name), ROW, ROW.size)
        assert limits_moved(after, before) > ROOM, name


def test_drawn_weights_set_the_three_observations_far_apart():
    weights = model_weights(CONFIG.model_dump(), 2)
    parallel, cached, recurrent = (model.observe(CONFIG, weights, ROW, n)[:, 4:] for n in (8, 4, 0))
    for one, other in ((parallel, cached), (cached, recurrent), (recurrent, parallel)):
        assert rms(one - other) > ROOM * 1e-3 * rms(one)  # `has_moved` asks for 1e-3


@pytest.mark.parametrize("length", [8, 12, 270])
def test_a_complete_row_has_two_tokens_in_each_region(length):
    tokens = rows(np.random.default_rng(0), CONFIG.model_dump(), 50 * ["complete"], length)
    for mask in region_masks(CONFIG.model_dump(), tokens).values():
        assert mask.sum(-1).min() >= 2


@pytest.mark.parametrize("length", range(1, 13))
def test_every_layout_fits_every_length(length):
    tokens = rows(np.random.default_rng(0), CONFIG.model_dump(), 20 * LAYOUTS, length)
    assert model.regions(CONFIG, tokens).shape == (20 * len(LAYOUTS), length)


@pytest.mark.parametrize("regime", ONE_SIGN)
def test_scores_of_one_sign_have_a_mass_that_no_clamp_touches(regime):
    picks = iter((3, 70, regime))  # batch, length and scores
    q, k, _ = sequence(lambda *_: next(picks), np.random.default_rng(0)).values()
    scores = memory.scores(q, k)
    mass, (least, greatest) = np.abs(scores.sum(-1)), SCORE_MASS_RANGE
    np.testing.assert_allclose(mass, np.abs(scores).sum(-1))
    assert 2 * least < mass.min() < mass.max() < greatest / 2
