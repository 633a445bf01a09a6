"""The adapter of transformers' Llama converts names and conventions correctly."""

import pytest
import torch

from seqconform.impls.reference.prisme.adapter import OPERATIONS
from seqconform.spec.prisme.config import PRESETS
from seqconform.spec.prisme.weights import backbone_count
from tests.prisme.samples import draw_tokens, draw_weights, small_config

transformers = pytest.importorskip("transformers")

from seqconform.impls.third_party import transformers_llama  # noqa: E402


def test_logits_and_gradients_agree_with_the_reference():
    config = small_config()
    drawn = draw_weights(config, dtype=torch.float32).items()
    weights = {name: it.requires_grad_() for name, it in drawn if name.startswith("backbone.")}
    results = []
    for operations in (transformers_llama.OPERATIONS, OPERATIONS):
        logits = operations["prisme.backbone"](
            config.model_dump(), weights, draw_tokens(config, 2, 9)
        )
        results.append((logits, torch.autograd.grad(logits.square().mean(), [*weights.values()])))
    torch.testing.assert_close(*results)


def test_llama_has_the_backbones_count_at_the_first_preset():
    config = transformers_llama.llama_config(PRESETS["103M"].model_dump())
    with torch.device("meta"):
        llama = transformers.LlamaForCausalLM(config)
    assert llama.num_parameters() == backbone_count(PRESETS["103M"])


@pytest.mark.parametrize("token", [-1, 37])
def test_llamas_refusal_of_a_token_names_the_field(token):
    config = small_config(vocab=37)
    weights = draw_weights(config, dtype=torch.float32)
    with pytest.raises(ValueError, match="tokens"):
        transformers_llama.backbone(config.model_dump(), weights, torch.tensor([[token]]))
