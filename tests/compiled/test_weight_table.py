"""A table that has just accepted a model still sees each change at its next call."""

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from seqconform.impls import torch_internals
from seqconform.impls.compiled.weight_table import WeightTable, addresses
from seqconform.spec.tensor import TensorSpec


@pytest.fixture(params=["tested torch", "untested torch"])
def accepted(request, monkeypatch):
    monkeypatch.setattr(torch_internals, "IS_TESTED", request.param == "tested torch")
    model = nn.Sequential(nn.ModuleList([nn.Linear(3, 3, bias=False)])).requires_grad_(False)
    table = WeightTable([("0.0.weight", TensorSpec(shape=(3, 3)))], (nn.Linear, nn.ModuleList))
    for _ in range(2):
        assert table.find(model)[0] is model[0][0].weight
    return table, model, model[0][0]


def replace(layer, weight):
    layer.weight = nn.Parameter(weight, requires_grad=False)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.resize_(2, 3),
        lambda layer: layer.weight.unsqueeze_(0),
        lambda layer: setattr(layer.weight, "data", layer.weight.data[:, :2]),
        lambda layer: layer.half(),
        lambda layer: layer.to("meta"),
        lambda layer: layer.requires_grad_(),
        lambda layer: replace(layer, layer.weight.to_sparse()),
        lambda layer: replace(layer, TwoTensor(layer.weight, layer.weight)),
        lambda layer: setattr(layer, "weight", None),
        lambda layer: setattr(layer, "bias", nn.Parameter(torch.ones(3))),
        lambda layer: layer.register_forward_hook(print),
        lambda layer: layer.register_full_backward_hook(print),
    ],
)
def test_what_a_kernel_would_misread_is_declined(accepted, change):
    table, model, layer = accepted
    change(layer)
    assert table.find(model) is None


def test_a_strided_weight_is_copied_at_every_call(accepted):
    table, model, layer = accepted
    layer.weight.t_()
    for _ in range(2):
        (found,) = table.find(model)
        assert found.is_contiguous() and torch.equal(found, layer.weight)


def test_a_weight_whose_memory_was_freed_has_no_address(accepted):
    table, model, layer = accepted
    layer.weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has no memory"):
        addresses(table.find(model))
