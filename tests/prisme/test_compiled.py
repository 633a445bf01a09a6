"""The compiled model against the reference, and the properties that make it fast."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from seqconform.impls.compiled import layers, native
from seqconform.impls.compiled.prisme import adapter, kernels
from seqconform.impls.reference.prisme.adapter import OPERATIONS as REFERENCE
from seqconform.models import CompiledPrismeLM, PrismeLM
from seqconform.spec.prisme.actions import MEMBERS, STOP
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


@st.composite
def cases(draw):
    """Sizes on both sides of a vector, a stripe, a panel and a group of positions."""
    kv_heads, group, heads = (draw(st.integers(1, 3)) for _ in range(3))
    head_dim = draw(st.sampled_from([2, 6, 18, 64]))
    config = small_config(
        vocab=draw(st.integers(2, 100)),
        d_model=kv_heads * group * head_dim,
        n_heads=kv_heads * group,
        n_kv_heads=kv_heads,
        head_dim=head_dim,
        d_ff=draw(st.integers(1, 100)),
        workspace_width=heads * draw(st.sampled_from([2, 10, 16, 34])),
        workspace_heads=heads,
        workspace_ff=draw(st.integers(1, 60)),
        max_budget=draw(st.integers(1, 8)),
        clip=draw(st.sampled_from([0.3, 30.0])),
    )
    batch, length = draw(st.sampled_from([(1, 1), (2, 2), (1, 9), (3, 23), (2, 135)]))
    return config, draw_tokens(config, batch, length)


@pytest.fixture
def model():
    return mixed_model(CompiledPrismeLM, CONFIG, TOKENS)


def twin(model):
    return PrismeLM.from_weights(model.config, model.state_dict())


class TorchCalls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.add(func.__name__)
        return func(*args, **(kwargs or {}))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(cases())
@torch.no_grad()
def test_drawn_shapes_agree_with_the_reference_in_two_kernels_and_no_build(case):
    config, tokens = case
    model = mixed_model(CompiledPrismeLM, config, tokens)
    before = kernels.LIBRARY.calls.copy()
    with pytest.MonkeyPatch.context() as patch, TorchCalls() as eager:
        patch.setattr(native, "build", lambda *_: pytest.fail("a shape was compiled"))
        found = model.forward_traced(tokens)
    assert kernels.LIBRARY.calls - before == {"layers": 1, "workspace": 1}
    assert not eager.names & {"linear", "matmul", "softmax", "silu", "rsqrt"}
    torch.testing.assert_close(found, twin(model).forward_traced(tokens))


@pytest.mark.parametrize("part", ["bank", "edit", "controller", "readout"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@torch.no_grad()
def test_each_part_agrees_with_the_reference_on_strided_inputs(part, dtype):
    generator = torch.Generator().manual_seed(0)

    def strided(*shape):
        return torch.randn(*shape, 2, generator=generator, dtype=dtype)[..., 0]

    slots, summary = strided(5, 5, 16, 10), strided(5, 5, 10)
    arguments = {
        "bank": (strided(5, 5, 24),),
        "edit": (slots, strided(5, 7, 10), strided(5, 7, 10), torch.arange(25).view(5, 5).T, 3),
        "controller": (summary, slots, torch.tensor([4, 0, 900, 2, 2]), 3),
        "readout": (summary, slots, strided(5, 5, 16, 10)),
    }[part]
    drawn = draw_weights(CONFIG, dtype=dtype).items()
    weights = {name: it.t().contiguous().t() for name, it in drawn if name.startswith(part)}
    found = adapter.OPERATIONS[f"prisme.{part}"](CONFIG, weights, *arguments)
    torch.testing.assert_close(found, REFERENCE[f"prisme.{part}"](CONFIG, weights, *arguments))


def test_gradients_agree_with_the_reference_and_come_from_native_layers(model):
    before, gradients = layers.LIBRARY.calls.copy(), []
    for each in (model, twin(model)):
        each(TOKENS).square().sum().backward()
        gradients.append({name: it.grad for name, it in each.trainable().items()})
    torch.testing.assert_close(*gradients)
    ran = set(layers.LIBRARY.calls - before)
    assert {"linear_forward", "rms_norm_backward", "silu_gate_backward"} <= ran


@pytest.mark.parametrize("gradients", [False, True])
def test_a_position_that_has_stopped_costs_no_editor_work(model, gradients):
    model.editor.queries_processed = 0
    with torch.set_grad_enabled(gradients):
        actions = model.forward_traced(TOKENS)[1]
    assert depths(actions).min() == 0 and len(depths(actions).unique()) >= 3
    edits = [action for action in actions.flatten().tolist() if action != STOP]
    written = sum(len(MEMBERS[action]) for action in edits)
    assert model.editor.queries_processed == (2 * len(edits) if gradients else written)


@torch.no_grad()
def test_any_change_of_a_weight_shows_at_once(model):
    model(TOKENS)
    for parameter in model.parameters():
        parameter.data.mul_(1.1)  # leaves no mark on the version counter
    model.bank.k_proj.weight = torch.nn.Parameter(-model.bank.k_proj.weight)
    torch.testing.assert_close(model(TOKENS), twin(model)(TOKENS))


@torch.no_grad()
def test_a_misshapen_weight_is_refused_before_a_kernel_reads_it(model):
    model.editor.gate.weight = torch.nn.Parameter(model.editor.gate.weight[:, :3])
    with pytest.raises(ValueError, match="has shape"):
        model(TOKENS)


@torch.no_grad()
def test_decoding_seldom_copies_its_caches(model):
    row = draw_tokens(CONFIG, 1, 100)
    state, stores, logits = model.init_state(1), set(), []
    for token in row.split(1, dim=1):
        found, state = model.step(token, state)
        logits.append(found)
        stores.add(state.layers[0].keys._base)
    assert len(stores) <= 5
    torch.testing.assert_close(torch.cat(logits, 1), model(row))


@torch.no_grad()
def test_states_can_be_copied_and_passed_to_and_from_the_reference(model):
    state = model.init_state(3)
    for each, piece in zip((model, twin(model), model), TOKENS[:, :9].split(3, 1), strict=True):
        state = each.extend(piece, state)[1]
    found, _ = model.extend(TOKENS[:, 9:], copy.deepcopy(state))
    torch.testing.assert_close(found, model(TOKENS)[:, 9:])


@torch.no_grad()
def test_threads_change_no_bit():
    config = small_config(d_model=256, head_dim=64, d_ff=200, workspace_width=64, vocab=500)
    tokens = draw_tokens(config, 2, 70)
    model = mixed_model(CompiledPrismeLM, config, tokens, dtype=torch.float32)
    results, original = [], torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(torch.cat((model(tokens)[0], model(tokens[:1, :1])[0])))
    finally:
        torch.set_num_threads(original)
    assert same_bits(*results)


@torch.no_grad()
def test_tensors_off_the_cpu_reach_no_cpu_kernel(model):
    """The meta device stands in for a GPU. It has no values, so the steps are called one by one."""
    model.to("meta")
    before = kernels.LIBRARY.calls + layers.LIBRARY.calls
    hidden, _ = model.backbone.advance(TOKENS.to("meta"), model.init_state(3).layers)
    keys, values, summary, slots = model.bank(hidden)
    actions = model.controller(summary, slots, torch.arange(11, device="meta"), 0).actions
    edited = model.editor(slots, keys, values, actions, 0)
    logits = model.backbone.head(hidden + model.readout(summary, slots, edited))
    assert logits.shape == (3, 11, CONFIG.vocab)
    assert kernels.LIBRARY.calls + layers.LIBRARY.calls == before
