"""`generate` checks and binds once, and still gives what the model's own steps give."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from seqconform.impls.compiled.weight_table import WeightTable
from seqconform.impls.generation import Decoder
from tests.compiled.models import TOKENS, assert_same, pair

MODELS = {
    "prizma": ("prizma", {}),
    "prizma-positions": ("prizma", {"rope": True, "learned_pos": True, "n_delta": 2}),
    "prizma-no-window": ("prizma", {"use_window": False, "feat_map": "quad2", "gated": True}),
    "thretnet": ("thretnet", {}),
}
LAYERS = {"prizma": "blocks.0.W_o", "thretnet": "layers.3"}
PROMPTS = TOKENS[:, :3]  # for ThRetNet, one row in its prompt and two in their reasoning


def sampled(model, count=8, **options):
    """Hot enough that ThRetNet's rows meet EORs, and that rows stop at different times."""
    generator = torch.Generator().manual_seed(0)
    return model.generate(
        PROMPTS, count, temperature=50.0, generator=generator, return_state=True, **options
    )


def by_steps(model, **options):
    model.bind_decoder = lambda state: Decoder(model, state)
    try:
        return sampled(model, **options)
    finally:
        del model.bind_decoder


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    architecture, options = MODELS[request.param]
    return pair(architecture, **options)[0]


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("stop", [(), (4, 7)])
def test_it_gives_the_tokens_and_the_state_of_plain_steps(model, stop, padded):
    mask = torch.arange(3) < torch.tensor([[1], [3], [2]]) if padded else None
    options = {"count": 16, "stop": stop, "mask": mask}
    assert_same(sampled(model, **options), by_steps(model, **options), rtol=0, atol=0)


def test_the_weights_are_looked_up_no_more_often_for_more_tokens(model, monkeypatch):
    found, find = [], WeightTable.find
    monkeypatch.setattr(WeightTable, "find", lambda *given: found.append(1) or find(*given))
    counts = []
    for count in (6, 12):
        found.clear()
        assert model.generate(TOKENS[2:], count).shape[1] == TOKENS.shape[1] + count
        counts.append(len(found))
    assert 0 < counts[0] == counts[1]


def test_states_that_were_given_or_returned_are_never_written(model):
    _, first = sampled(model, count=3)
    copy = tree_map_only(torch.Tensor, torch.clone, first)
    model.generate(TOKENS[:, -1:], 3, state=first)
    sampled(model, count=3)
    assert_same(first, copy, rtol=0, atol=0)


def test_weights_that_were_replaced_show_in_the_next_call(model):
    before = sampled(model)
    for parameter in model.parameters():
        parameter.data = parameter.data * 1.01
    after = sampled(model)
    assert_same(after, by_steps(model), rtol=0, atol=0)
    with pytest.raises(AssertionError):
        assert_same(after, before)


@pytest.mark.parametrize("method", ["step", "extend"])
@pytest.mark.parametrize("place", ["subclass", "class", "model"])
def test_an_override_is_called_for_every_token(model, monkeypatch, place, method):
    own, calls = getattr(type(model), method), []

    def counted(self, tokens, state):
        calls.append(tokens.shape[1])
        return own(self, tokens, state)

    if place == "subclass":
        monkeypatch.setattr(model, "__class__", type("Counted", (type(model),), {method: counted}))
    elif place == "class":
        monkeypatch.setattr(type(model), method, counted)
    else:
        monkeypatch.setitem(vars(model), method, counted.__get__(model))
    model.generate(TOKENS[2:], 4)
    assert calls.count(1) == 3


def test_a_hook_is_called_for_every_token(model):
    lengths = []
    layer = model.get_submodule(LAYERS[model.architecture])

    def note(_, inputs):
        lengths.extend(x.shape[1] for x in inputs if torch.is_tensor(x))

    with layer.register_forward_pre_hook(note):
        model.generate(TOKENS[:1, :4], 4)
    assert lengths[-3:] == [1, 1, 1]
