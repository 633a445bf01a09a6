"""The plain block's one operator against the reference's many, values and gradients."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from seqconform.impls.compiled.prizma.library import OPERATIONS_LIBRARY
from tests.compiled.models import assert_same, pair

OPTIONS = [
    {"d_model": 32, "n_heads": 2, "window": 16, "gated": True},
    {"window": 1, "decoupled_gate": True, "out_gate": True},
    {"window": 1000, "write_mode": "additive", "gated": True, "short_conv": 0},
    {"window": 20, "precision_gate": "uniform"},
]


def results(model, tokens, mask):
    """The logits and the state, and each parameter's gradient through all of them."""
    found = tree_leaves(model.prefill(tokens, mask))
    generator = torch.Generator().manual_seed(0)
    outputs = [x for x in found if torch.is_tensor(x)]
    sum((x * torch.randn(x.shape, generator=generator)).sum() for x in outputs).backward()
    return found, [each.grad for each in model.parameters()]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("lengths", [(2, 2), (70, 70), (70, 1, 33, 16)])
def test_it_is_the_references_block(options, lengths):
    compiled, reference = pair("prizma", **options)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(11, (len(lengths), max(lengths)), generator=generator)
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    before = OPERATIONS_LIBRARY.calls.copy()
    found = results(compiled, tokens, mask)
    assert (OPERATIONS_LIBRARY.calls - before)["mixer_backward"] == compiled.config.n_layers
    assert_same(found, results(reference, tokens, mask), rtol=1e-8, atol=1e-8)


def test_an_override_in_the_block_is_called():
    compiled, reference = pair("prizma")
    tokens = torch.arange(10)[None]
    before = compiled(tokens)
    for model in (compiled, reference):
        model.blocks[0].features = torch.tanh
    assert not torch.allclose(compiled(tokens), before)
    torch.testing.assert_close(compiled(tokens), reference(tokens))


def test_threads_change_no_result():
    model, before = pair("prizma", torch.float32, d_model=64, n_heads=2)[0], torch.get_num_threads()
    tokens = torch.arange(80).view(2, 40) % 11
    mask = torch.arange(40) < torch.tensor([[40], [23]])
    runs = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            model.zero_grad()
            found, _ = results(model, tokens, mask)
            runs.append((found, model.blocks[0].W_qkv.weight.grad))
    finally:
        torch.set_num_threads(before)
    assert_same(runs[0][0], runs[1][0], rtol=0, atol=0)
    assert_same(runs[0][1], runs[1][1], rtol=1e-4, atol=1e-4)  # torch's own sums may differ
