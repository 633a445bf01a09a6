"""Each compiled model beside its reference, with weights under which every path matters."""

import torch
from torch.utils._pytree import tree_leaves

from seqconform.models import (
    CompiledPrismeLM,
    CompiledPrizmaLM,
    CompiledThRetNetLM,
    PrismeConfig,
    PrismeLM,
    PrizmaConfig,
    PrizmaLM,
    ThRetNetConfig,
    ThRetNetLM,
)
from tests.prisme.samples import SIZES

TOKENS = torch.tensor([[3, 1, 0, 5, 2, 7], [9, 0, 4, 0, 8, 6], [2, 2, 6, 1, 4, 3]])
MODELS = {
    "prizma": (CompiledPrizmaLM, PrizmaLM, PrizmaConfig(vocab=11, d_model=12, n_heads=3, window=4)),
    "prisme": (CompiledPrismeLM, PrismeLM, PrismeConfig(**SIZES, max_budget=2, cost_weight=0)),
    "thretnet": (CompiledThRetNetLM, ThRetNetLM, ThRetNetConfig(vocab=11, eor=0)),
}


def assert_same(actual, expected, rtol=1e-6, atol=1e-6):
    """`assert_close` that also looks inside states."""
    torch.testing.assert_close(tree_leaves(actual), tree_leaves(expected), rtol=rtol, atol=atol)


def pair(architecture, dtype=torch.float64, **options):
    compiled_type, reference_type, config = MODELS[architecture]
    config = config.model_dump() | options
    reference = reference_type.from_seed(config, 0).to(dtype)
    generator = torch.Generator().manual_seed(0)
    noise = 0.02 if architecture == "thretnet" else 0.3
    for parameter in reference.parameters():
        parameter.data += noise * torch.randn(parameter.shape, generator=generator)
    if architecture == "prisme":
        reference.controller.heads.bias.data[0] = 5  # so that positions edit
    return compiled_type.from_weights(config, reference.state_dict()), reference
