"""The budget, λ and κ of one call, and a config that stays as it was built."""

import pytest
import torch

from seqconform.models import CompiledPrismeLM, PrismeConfig, PrismeLM
from tests.compiled.models import MODELS, pair

CONFIG = PrismeConfig(
    vocab=16, d_model=32, n_layers=2, n_heads=4, n_kv_heads=2, head_dim=8, d_ff=48,
    workspace_width=16, workspace_heads=2, workspace_ff=24, max_budget=4, cost_weight=0.0,
)  # fmt: skip
TOKENS = torch.arange(18).reshape(2, 9) * 7 % 16
SETTINGS = [{"max_budget": 0}, {"max_budget": 6}, {"cost_weight": 0.4}, {"risk_weight": 0.4}]


@pytest.fixture(scope="module", params=[PrismeLM, CompiledPrismeLM])
def model(request):
    model = request.param.from_seed(CONFIG, 0).double()
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.detach().normal_(std=0.3, generator=generator)
    model.controller.heads.bias.detach().fill_(0.3)
    return model


def built_with(model, settings):
    return PrismeLM.from_weights(CONFIG.model_copy(update=settings), model.state_dict())


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_call_is_that_of_a_model_built_with_its_settings(model, settings, gradients):
    built, mask = built_with(model, settings), TOKENS > -1
    with torch.set_grad_enabled(gradients):
        before = model.forward_traced(TOKENS)
        logits, actions, values = built.forward_traced(TOKENS)
        assert not actions.equal(before[1])
        found = model.forward_traced(TOKENS, **settings)
        torch.testing.assert_close(found, (logits, actions, values))
        empty = model.init_state(2)
        for found in (
            model(TOKENS, **settings),
            model.prefill(TOKENS, **settings)[0],
            model.extend(TOKENS, empty, **settings)[0],
            model.extend_padded(TOKENS, mask, empty, **settings)[0],
        ):
            torch.testing.assert_close(found, logits)
        torch.testing.assert_close(model.step(TOKENS[:, :1], empty, **settings)[0], logits[:, :1])
        assert model.generate(TOKENS, 3, **settings).equal(built.generate(TOKENS, 3))
        torch.testing.assert_close(model.forward_traced(TOKENS), before, rtol=0, atol=0)


def test_a_prompt_read_at_budget_0_can_be_continued_with_edits(model):
    with torch.no_grad():
        _, state = model.prefill(TOKENS[:, :5], max_budget=0)
        torch.testing.assert_close(model.extend(TOKENS[:, 5:], state)[0], model(TOKENS)[:, 5:])


def test_generate_gives_the_trace_behind_each_new_token(model):
    mask, hot = torch.arange(9) >= torch.tensor([[0], [4]]), {"max_budget": 3, "temperature": 50.0}

    def generate(count, **options):
        seeded = torch.Generator().manual_seed(0)
        return model.generate(TOKENS, count, mask=mask, generator=seeded, **hot, **options)

    stop = [int(generate(2)[0, -1])]
    rows, trace, state = generate(4, stop=stop, return_trace=True, return_state=True)
    assert rows.equal(generate(4, stop=stop)) and state.position == (10, 8)
    assert trace.edited[1].any() and not trace.edited[0, 2:].any()
    for row, (start, made) in enumerate([(0, 2), (4, 4)]):
        _, *expected = model.forward_traced(rows[[row], start : 8 + made], max_budget=3)
        for found, whole in zip(trace, expected, strict=True):
            torch.testing.assert_close(found[row, :made], whole[0, -made:])
    assert generate(0, return_trace=True)[1].actions.shape == (2, 0, 8)


def test_gradients_reach_the_models_own_parameters(model):
    gate = model.editor.gate.weight
    (found,) = torch.autograd.grad(model(TOKENS, max_budget=2).square().sum(), gate)
    built = built_with(model, {"max_budget": 2})
    (expected,) = torch.autograd.grad(built(TOKENS).square().sum(), built.editor.gate.weight)
    assert expected.any()
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "name, value", [("max_budget", 9), ("cost_weight", -1.0), ("risk_weight", float("nan"))]
)
def test_a_bad_setting_is_named(model, name, value):
    with pytest.raises(ValueError, match=name):
        model(TOKENS, **{name: value})
    with pytest.raises(ValueError, match=name):
        type(model)(CONFIG.model_copy(update={name: value}))


@pytest.mark.parametrize("name", MODELS)
def test_no_config_can_be_replaced(name):
    for model in pair(name):
        with pytest.raises(AttributeError, match="from_weights"):
            model.config = model.config.model_copy(update={"vocab": 99})


def test_nor_can_that_of_a_part(model):
    with pytest.raises(AttributeError, match="from_weights"):
        model.controller.config = CONFIG.model_copy(update={"cost_weight": 1.0})
