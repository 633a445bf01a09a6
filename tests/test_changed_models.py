"""A model stays tied, and can be saved and restored, whatever its user has done to it."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from seqconform.models import CheckpointError, PrizmaLM
from tests.compiled.models import MODELS, TOKENS, pair

TIED = ["prizma", "thretnet"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def is_tied(model):
    return "head.weight" not in dict(model.named_parameters())


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("name", TIED)
def test_a_start_on_the_meta_device_keeps_the_head_tied(name, assign):
    source = pair(name)[0]
    with torch.device("meta"):
        model = type(source)(source.config)
    if not assign:
        model.to(next(source.parameters()).dtype).to_empty(device="cpu")
    model.load_state_dict(source.state_dict(), assign=assign)
    assert is_tied(model)
    assert model(TOKENS).equal(source(TOKENS))


@pytest.mark.parametrize("name", TIED)
@torch.no_grad()
def test_an_untied_head_comes_back_untied(name, path):
    model, reference = pair(name)
    tied = model(TOKENS)
    model.head.weight = nn.Parameter(2 * model.head.weight)
    assert "head.weight" in model.trainable()
    model.save(path)
    for restored in (type(model).load(path), reference.load_weights(path)):
        assert not is_tied(restored)
        torch.testing.assert_close(restored(TOKENS), 2 * tied, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_an_added_module_is_saved_and_restored(name, path):
    model = pair(name)[0]
    fresh = copy.deepcopy(model)
    model.value, fresh.value = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    model.value(torch.arange(6.0).reshape(2, 3))
    model.save(path)
    with pytest.raises(CheckpointError, match=r"(?s)extra: value\.bias.*load_weights"):
        type(model).load(path)
    torch.testing.assert_close(fresh.load_weights(path).state_dict(), model.state_dict())
    assert "value.weight" in model.trainable()


def test_a_subclass_loads_its_own_modules_and_a_wrapped_layer_is_restored(path):
    class Valued(PrizmaLM):
        def __init__(self, config):
            super().__init__(config)
            self.value = nn.Linear(config.d_model, 1)

    model = Valued.from_seed({"vocab": 5, "d_model": 4}, 0)
    model.save(path)
    fresh = Valued.load(path)
    torch.testing.assert_close(fresh.state_dict(), model.state_dict())

    for each in (model, fresh):
        parametrizations.weight_norm(each.blocks[0].mlp.w1)
    model.blocks[0].mlp.w1.parametrizations.weight.original0.detach().mul_(3)
    model.save(path)
    torch.testing.assert_close(fresh.load_weights(path).state_dict(), model.state_dict())


def test_weights_of_another_config_change_nothing(path):
    model = PrizmaLM.from_seed({"vocab": 5, "d_model": 4}, 0)
    before = copy.deepcopy(model.state_dict())
    PrizmaLM.from_seed({"vocab": 5, "d_model": 4, "window": 3}, 1).save(path)
    with pytest.raises(CheckpointError, match="another window"):
        model.load_weights(path)
    torch.testing.assert_close(model.state_dict(), before)
