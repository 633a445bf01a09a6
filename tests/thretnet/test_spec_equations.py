"""The ThRetNet oracle against worked values, and against other forms of the same mathematics."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from seqconform.spec.thretnet import rearranged
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations import maps, memory, model
from seqconform.spec.thretnet.equations.cell import empty_bank
from seqconform.spec.thretnet.weights import weight_layout

CONFIG = ThRetNetConfig(vocab=5)
ROW = np.array([3, 1, 0, 2, 4, 0, 1, 2])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def weights():
    rng = np.random.default_rng(1)
    return {
        name: 0.05 * rng.standard_normal(tensor.shape) + name.endswith("norm.weight")
        for name, tensor in weight_layout(CONFIG).items()
    }


def heads(rng, length=9):
    return [rng.standard_normal((2, 8, length, width)) for width in (32, 32, 48)]


@pytest.mark.parametrize(
    ("second_eor", "tokens", "expected"),
    [
        ("reasoning", [3, 0, 2, 0, 1], [0, 1, 1, 1, 2]),
        ("finalization", [3, 0, 2, 0, 1], [0, 1, 1, 2, 2]),
        ("reasoning", [0, 0, 1], [1, 1, 2]),
        ("reasoning", [1, 2], [0, 0]),
    ],
)
def test_regions(second_eor, tokens, expected):
    config = ThRetNetConfig(second_eor=second_eor)
    assert model.regions(config, np.array(tokens)).tolist() == expected


def test_a_third_eor_is_refused_in_a_later_call(weights):
    _, row = model.consume(CONFIG, weights, "parallel", [0, 0])
    with pytest.raises(ValueError, match="third EOR"):
        model.consume(CONFIG, weights, "recurrent", [0], row)


def test_a_butterfly_is_the_product_of_its_dense_stages(rng):
    delta, x = 0.3 * rng.standard_normal((7, 64, 4, 4)), rng.standard_normal((2, 3, 256))
    expected = x
    for stage, digit in enumerate([0, 1, 2, 3, 2, 1, 0]):
        dense, stride = np.eye(256), 4**digit
        for i in range(256):
            a, group = i // stride % 4, i // (4 * stride) * stride + i % stride
            dense[i, i + (np.arange(4) - a) * stride] += delta[stage, group, a]
        expected = expected @ dense.T
    assert_allclose(maps.butterfly(x, delta), expected, atol=1e-12)


def test_an_untrained_reduction_undoes_an_untrained_lift(rng):
    x = rng.standard_normal((2, 3, 256))
    lifted = maps.lift(x, np.zeros((64, 6, 4)), "rescaled")
    assert_allclose(maps.reduction(lifted, np.zeros((64, 4, 6))), x, atol=1e-12)


def test_rotation_turns_adjacent_pairs_of_every_head():
    x = np.zeros((1, 1, 256))
    x[..., 32 + 8] = 1  # pair 4 of head 1, whose frequency is 0.1
    expected = np.zeros(256)
    expected[40:42] = np.cos(0.7), np.sin(0.7)
    assert_allclose(maps.rotate(x, np.array([[7]]))[0, 0], expected, atol=1e-14)


def test_layer_norm_and_gelu_are_those_of_pytorch(rng):
    x, weight, bias = (torch.from_numpy(rng.standard_normal(256)) for _ in range(3))
    expected = torch.nn.functional.layer_norm(x, (256,), weight, bias)
    assert_allclose(maps.layer_norm(x.numpy(), weight.numpy(), bias.numpy()), expected, atol=1e-12)
    assert_allclose(maps.gelu(x.numpy()), torch.nn.functional.gelu(x, approximate="tanh"))


def test_the_three_retention_equations_differ_only_by_their_divisors(rng):
    q, k, v = heads(rng)
    read, _, count = memory.recurrent_retention(q, k, v, *empty_bank(2))
    gamma = memory.GAMMA[:, None]
    counts = (1 - gamma ** np.arange(1, 10)) / (1 - gamma)
    mass = memory.score_mass(memory.scores(q, k))
    assert_allclose(count[0], counts[:, -1])
    assert_allclose(memory.decayed_sum(q, k, v), read * np.sqrt(counts)[..., None], atol=1e-9)
    assert_allclose(memory.parallel_retention(q, k, v) * mass, read, atol=1e-12)


@pytest.mark.parametrize(("product", "expected"), [(0.5, 0.5), (-3, -1), (2e5, 4)])
def test_the_score_mass_is_clamped_at_both_ends(product, expected):
    q, k, v = np.full((1, 8, 1, 32), product / 32), np.ones((1, 8, 1, 32)), np.ones((1, 8, 1, 48))
    assert_allclose(memory.parallel_retention(q, k, v), expected)


def test_the_recurrent_observation_is_the_same_token_by_token(weights):
    row, stepped = model.NEW_ROW, []
    for token in ROW:
        logits, row = model.consume(CONFIG, weights, "recurrent", [token], row)
        stepped.append(logits[0])
    assert_allclose(stepped, model.observe(CONFIG, weights, ROW[None], 0)[0], atol=1e-11)


def test_only_the_epsilon_separates_the_three_observations(weights, monkeypatch):
    def gaps():
        parallel, *others = (model.observe(CONFIG, weights, ROW[None], n) for n in (8, 4, 0))
        return [np.abs(parallel - other).max() for other in others]

    assert min(gaps()) > 1e-6
    monkeypatch.setattr(memory, "RMS_EPSILON", 0)
    assert max(gaps()) < 1e-11


def test_generation_emits_the_final_eor_without_consuming_it(weights):
    towards_eor = 1e3 * weights["embedding.weight"][CONFIG.eor]
    pushed = {f"vocab_out.{phase}.offset": towards_eor for phase in ("reasoning", "finalization")}
    generated, row = model.generate(CONFIG, weights | pushed, [3], limit=9)
    assert (generated, row.tokens) == ([0, 0, 0], (3, 0, 0))


def test_the_rearranged_forms_equal_their_equations():
    """Otherwise their difference would pass for rounding, and widen the limit."""
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((2, 8, 70, width)) for width in (32, 32, 48))
    for form, equation in (
        (rearranged.summed_by_token, memory.decayed_sum),
        (rearranged.scored_twice, memory.parallel_retention),
    ):
        np.testing.assert_allclose(form(q, k, v), equation(q, k, v), rtol=0, atol=1e-11)
