"""What every language model inherits, tried on Prizma-Seq."""

import math

import pytest
import torch
from pydantic import ValidationError

from seqconform.impls.language_model import sample
from seqconform.models import CheckpointError, PrizmaLM

CONFIG = {"vocab": 7, "d_model": 8, "n_layers": 1, "window": 3}
PROMPTS = torch.tensor([[1, 2, 3], [6, 0, 4]])


@pytest.fixture
def model():
    """With weights so large that the next token depends on more than the last."""
    model = PrizmaLM.from_seed(CONFIG, 0)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, generator=generator)
    return model


def test_greedy_generation_follows_forward(model):
    rows = model.generate(PROMPTS, 9)
    assert torch.equal(rows[:, :3], PROMPTS)
    assert torch.equal(rows[:, 3:], model(rows).argmax(-1)[:, 2:-1])
    assert len(rows[:, 3:].unique()) > 2
    assert torch.equal(model.generate(PROMPTS, 0), PROMPTS)


def test_sampling_depends_on_its_generator_alone(model):
    def sampled(seed):
        generator = torch.Generator().manual_seed(seed)
        return model.generate(PROMPTS, 12, temperature=5.0, generator=generator)

    assert torch.equal(sampled(1), sampled(1))
    assert not torch.equal(sampled(1), sampled(2))


def test_samples_follow_the_tempered_distribution():
    logits = torch.tensor([0.0, 2 * math.log(3)]).expand(4000, 2)
    chosen = sample(logits, 2.0, torch.Generator().manual_seed(0))
    assert chosen.float().mean() == pytest.approx(0.75, abs=0.03)
    assert sample(logits, 1e-300).all()


def test_step_builds_no_graph_and_extend_does(model):
    state = model.init_state(2)
    assert not model.step(PROMPTS[:, :1], state)[0].requires_grad
    assert model.extend(PROMPTS, state)[0].requires_grad


def test_builders_leave_the_global_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (PrizmaLM.from_seed(CONFIG, seed) for seed in (1, 1, 2))
    PrizmaLM.from_weights(CONFIG, first.state_dict())
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(first(PROMPTS), again(PROMPTS))
    assert not torch.equal(first(PROMPTS), other(PROMPTS))


def test_from_weights_copies_them(model):
    copy, expected = PrizmaLM.from_weights(CONFIG, model.state_dict()), model(PROMPTS)
    for parameter in model.parameters():
        parameter.detach().zero_()
    assert torch.equal(copy(PROMPTS), expected)


@pytest.mark.parametrize("absent", ["head.weight", "tok.weight"])
def test_a_tied_matrix_may_come_under_either_name(model, absent):
    weights = {name: tensor for name, tensor in model.state_dict().items() if name != absent}
    assert torch.equal(PrizmaLM.from_weights(CONFIG, weights)(PROMPTS), model(PROMPTS))


def test_trainable_lists_each_parameter_once(model):
    assert set(model.trainable()) == set(model.state_dict()) - {"head.weight"}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"head.weight": torch.zeros(7, 8)}, CheckpointError, "untied: head.weight"),
        ({"nf.w": torch.ones(8, dtype=torch.int64)}, CheckpointError, "mistyped: nf.w"),
        ({"nf.w": [1.0] * 8}, TypeError, r"weights\['nf.w'\] must be a tensor"),
    ],
)
def test_names_a_bad_weight(model, change, error, message):
    with pytest.raises(error, match=message):
        PrizmaLM.from_weights(CONFIG, model.state_dict() | change)


@pytest.mark.parametrize(
    ("tokens", "error", "message"),
    [
        ([[1, 2]], TypeError, "tokens must be a tensor"),
        (PROMPTS.float(), TypeError, "int64 or int32"),
        (PROMPTS[0], ValueError, r"shape \[batch, length\]"),
        (PROMPTS[:, :0], ValueError, "at least 1"),
        (PROMPTS + 1, ValueError, "holds 7, but ids run from 0 to 6"),
        (PROMPTS - 1, ValueError, "holds -1"),
    ],
)
def test_names_bad_tokens(model, tokens, error, message):
    state = model.init_state(2)
    for use in (model, lambda ids: model.extend(ids, state), lambda ids: model.generate(ids, 1)):
        with pytest.raises(error, match=message):
            use(tokens)


def test_names_other_bad_arguments(model):
    with pytest.raises(ValueError, match="use extend"):
        model.step(PROMPTS, model.init_state(2))
    with pytest.raises(ValueError, match="batch must be"):
        model.init_state(0)
    with pytest.raises(ValueError, match="new_tokens must be"):
        model.generate(PROMPTS, -1)
    for temperature in (-1.0, math.inf, math.nan):
        with pytest.raises(ValueError, match="temperature must be"):
            model.generate(PROMPTS, 1, temperature=temperature)
    with pytest.raises(TypeError, match="config must be a PrizmaConfig"):
        PrizmaLM(CONFIG)
    with pytest.raises(ValidationError, match="windw"):
        PrizmaLM.from_seed({"windw": 3}, 0)
