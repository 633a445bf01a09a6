"""What users do to a model's layers shows in the fused paths, as it does in the reference."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils._pytree import tree_leaves

from tests.compiled.models import MODELS, TOKENS, pair


class Lora(nn.Module):
    """Like the usual wrappers, it still shows the weight of the layer inside."""

    def __init__(self, base):
        super().__init__()
        self.base, self.weight = base, base.weight
        self.a = nn.Parameter(base.weight.detach()[:1].flip(1))

    def forward(self, x):
        return self.base(x) + x @ self.a.T


def lora(model, path):
    model.set_submodule(path, Lora(model.get_submodule(path)))


def pruned_and_trained(model, path):
    layer = prune.l1_unstructured(model.get_submodule(path), "weight", amount=0.5)
    layer.weight_orig.data *= 2  # `weight` is stale until the layer's hook runs


def weight_norm(model, path):
    layer = parametrizations.weight_norm(model.get_submodule(path))
    layer.parametrizations.weight.original0.data *= 2


def hook(model, path):
    model.get_submodule(path).register_forward_pre_hook(
        lambda _, inputs: tuple(
            2 * x if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs
        )
    )


DENSE = [
    ("prizma", "blocks.0.W_o"),
    ("prisme", "backbone.layers.1.self_attn.v_proj"),
    ("prisme", "bank.v_proj"),
    ("prisme", "editor.mlp.up_proj"),
    ("prisme", "readout.out_proj"),
    ("thretnet", "layers.3.mlp_up"),
]
CHANGES = [
    *((*at, change) for at in DENSE for change in (lora, pruned_and_trained, weight_norm, hook)),
    ("prisme", "backbone.norm", weight_norm),
    ("prisme", "backbone.embed_tokens", weight_norm),
    ("prisme", "readout", hook),
    ("thretnet", "layers.3", hook),
    ("thretnet", "head", weight_norm),
    ("thretnet", "final_norm", weight_norm),
]


def prompt_and_step(model):
    logits, state = model.extend(TOKENS[:, :-1], model.init_state(3))
    return torch.cat((logits, model.step(TOKENS[:, -1:], state)[0]), 1)


@pytest.mark.parametrize(("architecture", "path", "change"), CHANGES)
@torch.no_grad()
def test_a_changed_layer_gives_the_references_logits(architecture, path, change):
    compiled, reference = pair(architecture)
    before = prompt_and_step(compiled)
    for model in (compiled, reference):
        change(model, path)
    after = prompt_and_step(compiled)
    assert (after - before).abs().max() > 1e-4
    torch.testing.assert_close(after, prompt_and_step(reference))


@torch.no_grad()
def test_an_override_in_a_part_is_called():
    compiled, reference = pair("prisme")
    before = compiled(TOKENS)
    for model in (compiled, reference):
        closed = {"strength": lambda *_: 0.0}
        model.editor.__class__ = type("Closed", (type(model.editor),), closed)
    assert not torch.allclose(compiled(TOKENS), before)
    torch.testing.assert_close(compiled(TOKENS), reference(TOKENS))


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("architecture", MODELS)
def test_autocast_gives_the_references_dtypes(architecture, gradients):
    found = []
    for model in pair(architecture, torch.float32):
        with torch.autocast("cpu", torch.bfloat16), torch.set_grad_enabled(gradients):
            logits, state = model.extend(TOKENS, model.init_state(3))
            results = tree_leaves((logits, model.step(TOKENS[:, :1], state)))
        found.append([each.dtype for each in results if torch.is_tensor(each)])
    assert found[0] == found[1]
