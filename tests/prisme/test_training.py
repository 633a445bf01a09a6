"""Training PRISME: supplied actions, and memory at length."""

from itertools import product

import pytest
import torch
from torch.nn import functional as F

from seqconform.impls.compiled.prisme import cross_attention
from seqconform.models import CompiledPrismeLM, PrismeConfig, PrismeLM
from seqconform.spec.prisme.actions import STOP
from tests.compiled.models import TOKENS, pair
from tests.prisme.samples import SIZES

BOTH = pytest.mark.parametrize("model_type", [PrismeLM, CompiledPrismeLM])
PLAN = torch.tensor([[2, 17], [20, STOP], [STOP, STOP]]).repeat(3, 2, 1)  # [3,6,2]


def fresh(model_type, max_budget=2):
    return model_type.from_seed(PrismeConfig(**SIZES, max_budget=max_budget), 0)


def gradients(model, tokens, actions):
    logits, heads = model(tokens, actions)
    loss = F.cross_entropy(logits.mT, tokens) + (heads - 1).square().mean()
    return torch.autograd.grad(loss, list(model.trainable().values()))


@pytest.mark.parametrize("which", [0, 1], ids=["compiled", "reference"])
def test_the_controllers_own_actions_give_its_own_logits_and_values(which):
    model = pair("prisme")[which]
    logits, actions, values = model.forward_traced(TOKENS)
    assert (actions[..., :2] != STOP).all()
    followed, heads = model(TOKENS, actions)
    torch.testing.assert_close(followed, logits)
    q = model.controller.values(heads, 0)  # this config has no cost
    torch.testing.assert_close(q.gather(-1, actions[..., :2, None])[..., 0], values[..., :2])


@BOTH
@pytest.mark.parametrize("width", [2, 256])
@pytest.mark.parametrize("seed", range(4))
def test_a_fresh_controller_stops_everywhere_at_any_price(model_type, width, seed):
    model = model_type.from_seed(SIZES | {"workspace_width": width, "workspace_heads": 1}, seed)
    # With gradients, compiled runs the modules; without them, its fused kernel.
    for cost_weight, risk_weight, graph in product((0.0, 0.1), (0.0, 1.0), (False, True)):
        with torch.set_grad_enabled(graph):
            _, actions, _ = model.forward_traced(
                TOKENS, cost_weight=cost_weight, risk_weight=risk_weight
            )
        assert (actions == STOP).all()


@BOTH
def test_a_loss_on_a_fresh_models_own_logits_trains_the_backbone_alone(model_type):
    model = fresh(model_type).with_settings(cost_weight=0.0)
    F.cross_entropy(model(TOKENS).mT, TOKENS).backward()
    for name, weight in model.trainable().items():
        moves = weight.grad is not None and bool(weight.grad.any())
        assert moves == name.startswith("backbone."), name


@BOTH
def test_every_tensor_of_a_fresh_model_trains(model_type):
    model = fresh(model_type)
    before = {name: weight.clone() for name, weight in model.trainable().items()}
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)  # no decay: only gradients move it
    for _ in range(3):  # a layer that starts at zero passes nothing back at first
        for weight, gradient in zip(
            model.trainable().values(), gradients(model, TOKENS, PLAN), strict=True
        ):
            weight.grad = gradient
        optimizer.step()
    assert [name for name, now in model.trainable().items() if now.equal(before[name])] == []


@pytest.mark.parametrize("most_scores", [1, 25, 2**20])
def test_compiled_has_the_references_gradients_in_pieces_of_any_size(monkeypatch, most_scores):
    monkeypatch.setattr(cross_attention, "MOST_KEPT", most_scores)
    monkeypatch.setattr(cross_attention, "PIECE", most_scores)
    compiled, reference = pair("prisme")
    torch.testing.assert_close(
        gradients(compiled, TOKENS, PLAN), gradients(reference, TOKENS, PLAN)
    )


def test_rows_in_which_every_position_edits_run_together():
    compiled, reference = pair("prisme")
    calls, everywhere = [], PLAN[:, :1].expand(-1, 6, -1)
    compiled.editor.gate.register_forward_hook(lambda _, __, out: calls.append(len(out)))
    torch.testing.assert_close(
        gradients(compiled, TOKENS, everywhere), gradients(reference, TOKENS, everywhere)
    )
    assert calls == [3, 3]  # one call of three rows for each step


def test_what_compiled_keeps_for_the_backward_pass_is_linear_in_length():
    model = fresh(CompiledPrismeLM, max_budget=1)

    def kept_bytes(length):
        storages = {}

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        tokens = torch.zeros(1, length, dtype=torch.int64)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: None):
            model(tokens, tokens[..., None])
        return sum(storage.nbytes() for storage in storages.values())

    assert kept_bytes(4096) < 2.05 * kept_bytes(2048)


@BOTH
@pytest.mark.parametrize(
    "actions, message",
    [
        (PLAN[:2], "must have shape"),
        (PLAN[..., 0], "actions"),
        (PLAN.float(), "actions"),
        (PLAN + 1, "actions"),
        (PLAN - 3, "actions"),
        (PLAN.flip(-1), "after STOP"),
        (torch.zeros(3, 6, 3, dtype=torch.int64), "past max_budget=2"),
    ],
)
def test_bad_actions_are_refused(model_type, actions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fresh(model_type)(TOKENS, actions)
