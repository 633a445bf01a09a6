"""What the models assume of the private parts of torch. A failure names the part."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as torch_modules

from benchmarks import floors
from seqconform.impls import torch_internals as internals

HOME = Path(internals.__file__)


def test_the_installed_torch_is_a_tested_one():
    assert internals.IS_TESTED, "if tests/compiled and tests/gpu pass otherwise, add it to TESTED"


def test_no_other_module_names_a_private_part_of_torch():
    private = re.compile(r"\btorch[\w.]*\._[a-zA-Z]|from torch[\w.]* import (.*, )?_")
    users = [path for path in HOME.parent.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == [HOME]


@pytest.mark.parametrize(
    "other",
    [
        torch.ones(3, 3, dtype=torch.float64),
        torch.ones(2, 3),
        torch.ones(3, 3, 1),
        torch.ones(3, 3).T,
        torch.ones(3, 3, device="meta"),
        torch.ones(3, 3).to_sparse(),
        torch.ones(3, 3).as_subclass(type("Wrapped", (torch.Tensor,), {})),
    ],
    ids=["dtype", "shape", "rank", "strides", "device", "layout", "type"],
)
def test_the_guard_sees_each_change_of_form(other, monkeypatch):
    monkeypatch.setattr(internals, "IS_TESTED", True)
    same_form = internals.same_form_as([torch.ones(2), torch.ones(3, 3)])
    assert same_form(torch.zeros(2), torch.zeros(3, 3))
    assert not same_form(torch.zeros(2), other)


def test_an_untested_torch_gets_no_guard(monkeypatch):
    monkeypatch.setattr(internals, "IS_TESTED", False)
    assert internals.same_form_as([torch.ones(2)]) is None


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_global_hooks_are_seen(kind):
    with getattr(torch_modules, f"register_module_{kind}")(print):
        assert internals.has_global_forward_hooks()
    assert not internals.has_global_forward_hooks()


@pytest.mark.parametrize(
    ("register", "name"),
    [
        (nn.Module.register_forward_hook, "_forward_hooks"),
        (nn.Module.register_forward_pre_hook, "_forward_pre_hooks"),
        (nn.Module.register_full_backward_hook, "_backward_hooks"),
        (nn.Module.register_full_backward_pre_hook, "_backward_pre_hooks"),
        (lambda module, _: module.add_module("child", nn.Identity()), "_modules"),
        (lambda module, _: module.register_buffer("ids", torch.ones(1)), "_buffers"),
        (lambda module, _: module.register_parameter("weight", nn.Parameter()), "_parameters"),
    ],
)
def test_a_module_keeps_its_parts_in_these_dicts(register, name):
    module = nn.Module()
    register(module, print)
    assert len(vars(module)[name]) == 1


def test_moving_or_casting_a_module_goes_through_apply(monkeypatch):
    calls = []
    monkeypatch.setattr(nn.Module, "_apply", lambda module, _: calls.append(module) or module)
    module = nn.Module().to("meta").double()
    assert calls == [module, module]


def test_a_result_without_a_gradient_is_sent_no_zeros():
    received = []

    class WithNotes(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_non_differentiable(notes := x + 1)
            ctx._materialize_non_diff_grads = False
            return x * 1, notes

        @staticmethod
        def backward(ctx, d_out, d_notes):
            received.append(d_notes)
            return d_out

    WithNotes.apply(torch.ones(1, requires_grad=True))[0].backward()
    assert received == [None]


def test_forward_mode_and_func_transforms_are_seen():
    assert not internals.in_forward_mode() and not internals.in_func_transform()
    with forward_ad.dual_level():
        assert internals.in_forward_mode()
    assert torch.func.vmap(lambda x: x + internals.in_func_transform())(torch.zeros(1)) == 1


def test_an_assertion_raises_its_message():
    internals.assert_in_graph(torch.tensor(True), "unused")
    with pytest.raises(RuntimeError, match="a bad id"):
        internals.assert_in_graph(torch.tensor(False), "a bad id")


def test_tensors_are_cloned_zeroed_and_copied_together():
    ones = [torch.ones(2), torch.ones(3)]
    clones, label = internals.clone_tensors((ones, "label"))
    internals.zero_all(clones)
    assert [each.sum() for each in ones + clones] == [2, 3, 0, 0] and label == "label"
    internals.copy_all(clones, ones)
    assert [each.sum() for each in clones] == [2, 3]


def test_the_benchmarks_packed_product_is_a_dense_layer():
    x, weight = torch.arange(6.0).view(2, 3), torch.arange(12.0).view(4, 3)
    assert torch.equal(floors._packed_onednn(x, weight)(), x @ weight.T)
