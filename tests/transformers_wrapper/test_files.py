import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM

from seqconform.models import CheckpointError, PrizmaLM
from seqconform.transformers import SeqconformConfig, SeqconformForCausalLM
from tests.transformers_wrapper.wrapped import ARCHITECTURES, assert_near, wrapped

TOKENS = torch.tensor([[3, 1, 0, 5]])


@pytest.mark.parametrize(
    ("architecture", "compiled", "dtype"),
    [
        *((name, True, torch.float32) for name in ARCHITECTURES),
        ("prizma", False, torch.bfloat16),
        ("prisme", False, torch.float64),
    ],
)
@torch.no_grad()
def test_a_sharded_folder_keeps_every_bit(architecture, compiled, dtype, tmp_path):
    model = wrapped(architecture, compiled).to(dtype)
    model.save_pretrained(tmp_path, max_shard_size=model.num_parameters())
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert "head.weight" not in (tmp_path / "model.safetensors.index.json").read_text()
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert (type(loaded.model), loaded.model.config) == (type(model.model), model.model.config)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded.num_parameters() == model.num_parameters()  # so the head is still tied
    assert torch.equal(loaded(TOKENS).logits, model.model(TOKENS))


@torch.no_grad()
def test_loading_can_change_the_dtype_and_the_class_and_leads_to_our_own_file(tmp_path):
    model = wrapped("prizma")
    model.save_pretrained(tmp_path)
    options = {"dtype": torch.float64, "implementation": "reference"}
    AutoModelForCausalLM.from_pretrained(tmp_path, **options).model.save(tmp_path / "own")
    assert_near(PrizmaLM.load(tmp_path / "own")(TOKENS), model(TOKENS).logits.double())


def test_loading_can_change_a_field_of_the_models_config(tmp_path):
    wrapped("prisme").save_pretrained(tmp_path)
    assert AutoModelForCausalLM.from_pretrained(tmp_path, max_budget=1).model.config.max_budget == 1


def test_a_fresh_model_has_the_documents_initial_weights():
    torch.manual_seed(3)
    fresh = AutoModelForCausalLM.from_config(SeqconformConfig(vocab_size=9, d_model=8))
    expected = PrizmaLM.from_seed({"vocab": 9, "d_model": 8}, 3).state_dict()
    torch.testing.assert_close(fresh.model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("model.nf.w"), "missing: model.nf.w"),
        (lambda weights: weights.pop("model.tok.weight"), "missing: model.head.weight"),
        (lambda weights: weights.update(other=torch.ones(1)), "extra: other"),
        (lambda weights: weights["model.blocks.0.feat_I_lr"].fill_(3), "feat_I_lr holds 3"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, message, tmp_path):
    wrapped("prizma").save_pretrained(tmp_path)
    weights = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    change(weights)
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(CheckpointError, match=message):
        AutoModelForCausalLM.from_pretrained(tmp_path)


def test_a_misspelt_field_is_refused_but_a_saved_config_may_hold_more(tmp_path):
    with pytest.raises(ValueError, match="has no field d_modle"):
        SeqconformConfig(d_modle=8)
    (tmp_path / "config.json").write_text(json.dumps(SeqconformConfig().to_dict() | {"note": 1}))
    assert SeqconformConfig.from_pretrained(tmp_path).note == 1


def test_a_model_that_would_not_come_back_is_refused():
    with pytest.raises(TypeError, match="not a Mine"):
        SeqconformForCausalLM.from_model(type("Mine", (PrizmaLM,), {}).from_seed({}, 0))


def test_an_untied_head_stays_so(tmp_path):
    untied = PrizmaLM.from_seed({}, 0)
    untied.head.weight = torch.nn.Parameter(untied.head.weight + 1)
    expected = untied(TOKENS)
    SeqconformForCausalLM.from_model(untied).save_pretrained(tmp_path)
    assert torch.equal(AutoModelForCausalLM.from_pretrained(tmp_path)(TOKENS).logits, expected)


def test_the_models_do_not_need_transformers():
    program = "import sys; sys.modules['transformers'] = None; import seqconform.models"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
