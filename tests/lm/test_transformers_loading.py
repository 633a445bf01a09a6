"""What `--model` may name for transformers, and a user's own class."""

import json
import sys

import pytest
import torch
import transformers

from seqconform.impls.third_party.transformers_lm import adapter_for, model_types
from seqconform.impls.third_party.transformers_lm.small_config import small_arguments
from tests.lm.grading import graded, outcomes

TINY = {"vocab_size": 50, "n_embd": 16, "n_head": 2, "n_layer": 1, "initializer_range": 0.3}


def load(model, trust_remote_code=False):
    return adapter_for(
        model=model, dtype="float32", device="cpu", seed=0, trust_remote_code=trust_remote_code
    )


def folder_with(tmp_path, **config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    return str(tmp_path)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (None, "--model"),
        ("mabma", "Did you mean mamba"),
        ("t5", "not a causal model type"),
        ("musicgen", "several audio codebooks"),
    ],
)
def test_a_name_that_cannot_be_graded_gets_a_sentence(name, words):
    with pytest.raises(SystemExit, match=words):
        load(name)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "llama", "vocab_size": 10**10}, "too large for memory"),
        ({"model_type": "vit"}, "not a causal language model"),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "not a causal"),
        ({"model_type": "gpt2", **TINY}, "cannot load"),
    ],
)
def test_a_folder_is_refused_by_its_config_alone(tmp_path, config, words):
    with pytest.raises(SystemExit, match=words):
        load(folder_with(tmp_path, **config))


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    config = transformers.GPT2Config(**TINY, tie_word_embeddings=False)
    transformers.GPT2Model(config).save_pretrained(tmp_path)
    with pytest.raises(SystemExit, match=r"lacks 1 of .* lm_head\.weight"):
        load(str(tmp_path))


def test_remote_code_runs_only_if_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "own.py").write_text("raise SystemExit('the code ran')")
    name = folder_with(tmp_path, model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(SystemExit, match="--trust-remote-code"):
        load(name)
    with pytest.raises(SystemExit, match="the code ran"):
        load(name, trust_remote_code=True)


def test_a_folders_generation_settings_are_set_aside(tmp_path):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**TINY))
    model.generation_config.update(
        do_sample=True, repetition_penalty=9.0, eos_token_id=[*range(40)]
    )
    model.save_pretrained(tmp_path)
    found = outcomes("transformers", "generate.greedy", model=str(tmp_path))
    assert found == {"generate.greedy": "pass"}


def test_real_weights_from_the_hub():
    found = outcomes("transformers", "cache.reorder", model="distilbert/distilgpt2")
    assert found == {"cache.reorder": "pass"}


@pytest.mark.parametrize("dtype", ["tf32", "float16", "bfloat16"])
def test_each_dtype_tells_a_bug_from_rounding(dtype):
    found = outcomes("transformers", "cache.prefill", "cache.split", model="jamba", dtype=dtype)
    assert found == {"cache.prefill": "pass", "cache.split": "fail"}


def test_a_users_own_class(tmp_path):
    (adapter := tmp_path / "adapter.py").write_text(f"""
import transformers
from seqconform.transformers import draw_weights, wrap

class IgnoresPositions(transformers.GPT2LMHeadModel):
    def forward(self, input_ids, attention_mask=None, position_ids=None, cache=None, **kwargs):
        return super().forward(input_ids, attention_mask=attention_mask, cache=cache, **kwargs)

adapter_for = wrap(lambda: draw_weights(IgnoresPositions(transformers.GPT2Config(**{TINY}))))
""")
    results = graded(adapter, "cache.step", "forward.left-padded")
    statuses = {name: each.status for name, each in results.items()}
    assert statuses == {"cache.step": "pass", "forward.left-padded": "fail"}


@pytest.mark.parametrize("model_type", ["gemma3_text", "lara_mini", "nemotron_h", "deepseek_v4"])
def test_a_small_config_keeps_every_kind_of_layer(model_type):
    assert model_type in model_types()
    config_class = transformers.CONFIG_MAPPING[model_type]
    small = config_class(**small_arguments(config_class, options=False))
    assert set(small.layer_types) == set(config_class().layer_types)
    assert (small.sliding_window or 0) < 10
    with torch.device("meta"):
        assert transformers.AutoModelForCausalLM.from_config(small).num_parameters() < 10**6
