"""What users rely on in both built-in models, beyond the clauses that the suite grades."""

import importlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqconform.models import CheckpointError
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import PRESETS, PrismeConfig
from seqconform.spec.prisme.weights import backbone_count, weight_layout, workspace_count
from tests.prisme.samples import (
    depths,
    draw_tokens,
    draw_weights,
    mixed_model,
    same_bits,
    small_config,
)

CONFIG = small_config()
TOKENS = draw_tokens(CONFIG, 3, 11)


@pytest.fixture(scope="module", params=["reference", "compiled"])
def operations(request):
    return importlib.import_module(f"seqconform.impls.{request.param}.prisme.adapter").OPERATIONS


@pytest.fixture(scope="module")
def model_type(operations):
    return operations["prisme.model"].__self__


@pytest.fixture
def model(model_type):
    return mixed_model(model_type, CONFIG, TOKENS)


def part_weights(prefix):
    return {name: it for name, it in draw_weights(CONFIG).items() if name.startswith(prefix)}


def test_the_state_dict_is_the_layout(model):
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    assert shapes == {name: tensor.shape for name, tensor in weight_layout(CONFIG).items()}


@pytest.mark.parametrize(
    ("preset", "counts"),
    [
        ("103M", (99_502_848, 2_631_173)),
        ("459M", (446_744_064, 10_505_221)),
        ("1.18B", (1_149_339_648, 21_655_813)),
    ],
)
def test_the_modules_have_the_published_counts(operations, preset, counts):
    assert operations["prisme.parameter_count"](PRESETS[preset].model_dump()) == counts


@settings(max_examples=20, deadline=None)
@given(st.tuples(*[st.integers(1, 9)] * 9))
def test_the_modules_match_the_formulas_at_any_size(operations, sizes):
    vocab, layers, kv_heads, group, half_head, d_ff, heads, half_slot_head, f_w = sizes
    config = PrismeConfig(
        vocab=vocab,
        d_model=kv_heads * group * 2 * half_head,
        n_layers=layers,
        n_heads=kv_heads * group,
        n_kv_heads=kv_heads,
        head_dim=2 * half_head,
        d_ff=d_ff,
        workspace_width=heads * 2 * half_slot_head,
        workspace_heads=heads,
        workspace_ff=f_w,
    )
    counts = operations["prisme.parameter_count"](config.model_dump())
    assert counts == (backbone_count(config), workspace_count(config))


@torch.no_grad()
def test_any_split_agrees_with_the_whole_row(model):
    logits, actions, _ = model.forward_traced(TOKENS)
    assert len(depths(actions).unique()) >= 3
    state, pieces = model.init_state(3), []
    for piece in TOKENS.split([3, 1, 1, 4, 2], dim=1):
        *traced, state = model.extend_traced(piece, state)
        pieces.append(traced)
    torch.testing.assert_close(torch.cat([piece[0] for piece in pieces], 1), logits)
    assert torch.equal(torch.cat([piece[1] for piece in pieces], 1), actions)


@torch.no_grad()
def test_continuations_of_one_state_do_not_disturb_each_other(model):
    rows = [torch.cat((TOKENS[:, :4], TOKENS[:, start : start + 3]), 1) for start in (4, 8)]
    states = [model.extend(TOKENS[:, :4], model.init_state(3))[1]] * 2
    for position in range(4, 7):
        for branch, row in enumerate(rows):
            logits, states[branch] = model.step(row[:, position, None], states[branch])
            torch.testing.assert_close(logits[:, 0], model(row)[:, position])


@pytest.mark.parametrize("gradients", [False, True])
def test_positions_without_edits_have_the_bits_of_budget_zero(model, gradients):
    bare = type(model).from_weights(small_config(max_budget=0), model.state_dict())
    with torch.set_grad_enabled(gradients):
        (logits, actions, _), expected = model.forward_traced(TOKENS), bare(TOKENS)
    idle = depths(actions) == 0
    assert idle.any() and same_bits(logits[idle], expected[idle])
    assert (logits != expected).any(-1)[~idle].all()


def test_every_weight_but_the_controllers_gets_a_gradient(model):
    model(TOKENS).square().sum().backward()
    for name, parameter in model.trainable().items():
        moved = parameter.grad is not None and bool(parameter.grad.any())
        assert moved != name.startswith("controller."), name


def test_gradients_flow_through_a_state(model):
    def gradient(logits):
        return torch.autograd.grad(logits.square().sum(), model.bank.k_proj.weight)

    _, state = model.extend(TOKENS[:, :5], model.init_state(3))
    later, _ = model.extend(TOKENS[:, 5:], state)
    torch.testing.assert_close(gradient(later), gradient(model(TOKENS)[:, 5:]))


def test_a_saved_model_generates_the_same_tokens(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = type(model).load(tmp_path / "model.safetensors")
    generated = loaded.generate(TOKENS[:, :3], 5)
    assert torch.equal(generated, model.generate(TOKENS[:, :3], 5))
    assert torch.equal(generated[:, 3:], model(generated[:, :-1]).argmax(-1)[:, 2:])


@torch.no_grad()
def test_the_103m_preset_generates_with_edits_active(model_type):
    model = model_type.from_seed(PRESETS["103M"], seed=0)
    prompt = torch.tensor([[5, 31_000, 77]])
    bypassed, fresh_actions, _ = model.forward_traced(prompt)
    assert depths(fresh_actions).max() == 0
    model.readout.out_proj.weight.normal_(std=0.02, generator=torch.Generator().manual_seed(0))
    model.controller.heads.bias[0] = 1
    row = model.generate(prompt, 3)
    logits, actions, _ = model.forward_traced(row[:, :-1])
    assert depths(actions).min() > 0
    assert torch.equal(logits.argmax(-1)[:, 2:], row[:, 3:])
    assert (logits[:, :3] - bypassed).abs().max() > 1e-3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@torch.no_grad()
def test_results_have_the_dtype_of_the_weights(model, dtype):
    logits, state = model.to(dtype).extend(TOKENS, model.init_state(3))
    assert logits.dtype == model.step(TOKENS[:, :1], state)[0].dtype == dtype


@pytest.mark.parametrize("token", [-1, CONFIG.vocab])
def test_a_token_outside_the_vocabulary_is_refused(operations, model, token):
    tokens = torch.tensor([[token]])
    for call in (
        lambda: model(tokens),
        lambda: model.step(tokens, model.init_state(1)),
        lambda: operations["prisme.backbone"](CONFIG, part_weights("backbone."), tokens),
    ):
        with pytest.raises(ValueError, match="tokens"):
            call()


@pytest.mark.parametrize(
    "change", [{"max_budget": 9}, {"workspace_width": 7}, {"n_kv_heads": 3}, {"workspace_heads": 3}]
)
def test_a_bad_config_names_its_field(operations, change):
    with pytest.raises(ValueError, match=next(iter(change))):
        operations["prisme.model"](CONFIG.model_dump() | change, draw_weights(CONFIG))


@pytest.mark.parametrize("change", [{"max_budget": 0}, {"n_layers": 1}, {"n_kv_heads": 1}])
def test_the_state_of_another_config_is_refused(model, change):
    other = type(model).from_seed(small_config(**change), seed=0)
    with pytest.raises(ValueError, match="state"):
        model.step(TOKENS[:, :1], other.step(TOKENS[:, :1], other.init_state(3))[1])


@pytest.mark.parametrize(
    ("field", "bad"),
    [
        ("slots", torch.zeros(1, 2, 15, 10)),
        ("keys", torch.zeros(1, 3, 10, dtype=torch.int64)),
        ("values", torch.zeros(1, 4, 10)),
        ("actions", torch.tensor([[0, STOP + 1]])),
        ("actions", torch.tensor([[0, -1]])),
        ("step", 8),
    ],
)
def test_a_bad_argument_of_a_part_is_named(operations, field, bad):
    bank = torch.zeros(1, 3, 10)
    good = {"slots": torch.zeros(1, 2, 16, 10), "keys": bank, "values": bank}
    good |= {"actions": torch.tensor([[0, STOP]]), "step": 0}
    with pytest.raises((TypeError, ValueError), match=field):
        operations["prisme.edit"](CONFIG, part_weights("editor."), *(good | {field: bad}).values())


def test_a_part_refuses_the_weights_of_another(operations):
    with pytest.raises(CheckpointError, match=r"missing: bank\.norm\.weight"):
        operations["prisme.bank"](CONFIG, part_weights("editor."), torch.zeros(1, 1, 24))
