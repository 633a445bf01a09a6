"""Where `--model` and `wrap` get a model of mlx-lm from, and what they refuse."""

import json
import textwrap

import mlx.core as mx
import mlx.nn as nn
import pytest
import torch
from mlx.utils import tree_flatten
from mlx_lm.utils import get_total_parameters

from seqconform.impls.third_party import mlx_gdn
from seqconform.impls.third_party.mlx_lm_models import adapter_for, model_types, origins
from seqconform.impls.third_party.mlx_lm_models.registry import module_of
from seqconform.impls.third_party.mlx_lm_models.small_config import small_config
from tests.lm.grading import graded, outcomes
from tests.lm.mlx_fixtures import uncompiled  # noqa: F401

ROW = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])


def model_of(name, **options):
    run = {"dtype": "float32", "device": "cpu", "seed": 0, "trust_remote_code": False}
    return adapter_for(model=str(name), **run | options).OPERATIONS["lm.model"]()


def saved(folder, model, **config):
    (folder / "config.json").write_text(json.dumps(config))
    mx.save_safetensors(str(folder / "model.safetensors"), dict(tree_flatten(model.parameters())))
    return folder


def test_the_rule_gives_every_type_a_small_model():
    sizes = {}
    for name in set(model_types()) - {"olmo"}:  # which imports ai2-olmo
        module = module_of(name)
        model = module.Model(module.ModelArgs.from_dict(small_config(name)))
        sizes[name] = get_total_parameters(model)
    assert {"falcon_mamba", "lfm2-vl", "solar_open"} < sizes.keys()
    assert [name for name, size in sizes.items() if size > 500_000] == ["phi3small"]


@pytest.mark.parametrize(
    ("name", "caches"),
    [
        ("gear", {"ArraysCache", "KVCache", "RotatingKVCache"}),
        ("jamba", {"ArraysCache", "KVCache"}),
        ("llama4", {"ChunkedKVCache", "KVCache"}),
        ("lfm2-vl", {"ArraysCache", "KVCache"}),
    ],
)
def test_a_drawn_model_has_every_kind_of_layer(name, caches):
    assert {type(layer).__name__ for layer in model_of(name).init_state(1).cache} == caches


@pytest.mark.parametrize("name", ["mamba", "rwkv7", "recurrent_gemma"])
def test_the_first_token_moves_the_logits_long_after(name):
    model, row = model_of(name), ROW.repeat(1, 3)
    first, second = model.forward(row), model.forward(torch.cat([row[:, :1] + 1, row[:, 1:]], 1))
    assert (first - second)[0, -1].abs().max() > 1e-3 * first.abs().max()


def test_the_seed_draws_the_weights():
    first, again, other = (model_of("qwen2", seed=seed).forward(ROW) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.allclose(first, other, atol=0.1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("qwen3next", "Did you mean qwen3_next?"),
        ("bitnet", "needs a Mac's GPU"),
        ("olmo", "needs a package that is not installed"),
    ],
)
def test_a_name_that_cannot_be_graded_is_refused(name, message):
    with pytest.raises(SystemExit, match=message):
        model_of(name)


def test_a_dtype_that_the_device_lacks_is_refused_and_not_blamed_on_the_model():
    with pytest.raises(SystemExit, match="only with --dtype float32"):
        model_of("mixtral", dtype="bfloat16")


@pytest.mark.skipif(mx.is_available(mx.gpu), reason="it needs a machine without a GPU")
def test_a_missing_gpu_is_refused_and_not_replaced_by_the_cpu():
    with pytest.raises(SystemExit, match="sees no such GPU"):
        model_of("llama", device="metal")
    with pytest.raises(SystemExit, match="sees no such GPU"):
        mlx_gdn.fast.adapter_for(dtype="float32", device="metal")


def test_a_folder_gives_its_own_weights(tmp_path):
    origin = origins.drawn("mamba", "float32", 7)
    folder = saved(tmp_path, origin.model, **origin.config)
    assert torch.equal(model_of(folder).forward(ROW), model_of("mamba", seed=7).forward(ROW))
    result = graded("mlx-lm", "cache.right-padded", model=str(folder))["cache.right-padded"]
    with pytest.raises(AssertionError):
        exec(result.counterexample.script, {})


def test_a_quantized_folder_is_graded(tmp_path):
    origin, quantization = origins.drawn("qwen3", "float32", 0), {"group_size": 32, "bits": 4}
    nn.quantize(origin.model, **quantization)
    folder = saved(tmp_path, origin.model, **origin.config, quantization=quantization)
    found = outcomes("mlx-lm", "cache.split", model=str(folder), dtype="bfloat16")
    assert found == {"cache.split": "pass"}


def test_a_model_too_large_for_memory_is_refused_before_its_weights_are_read(tmp_path):
    sizes = {"hidden_size": 2**15, "intermediate_size": 2**19, "num_hidden_layers": 100}
    (tmp_path / "config.json").write_text(json.dumps(small_config("llama") | sizes))
    with pytest.raises(
        SystemExit, match=r"too large for memory: its weights take 19,2\d\d\.\d GiB"
    ):
        model_of(tmp_path)


def test_a_folders_own_code_runs_only_if_the_user_asks(tmp_path):
    origin, ran = origins.drawn("llama", "float32", 0), tmp_path / "ran"
    code = f"from mlx_lm.models.llama import Model, ModelArgs\nopen({str(ran)!r}, 'w').close()"
    (tmp_path / "own.py").write_text(code)
    folder = saved(tmp_path, origin.model, **origin.config, model_file="own.py")
    with pytest.raises(SystemExit, match="only with --trust-remote-code"):
        model_of(folder)
    assert not ran.exists()
    trusted = model_of(folder, trust_remote_code=True)
    assert torch.equal(trusted.forward(ROW), model_of("llama").forward(ROW))
    assert ran.exists()


_OWN_CLASS = """
    import mlx.core as mx
    import mlx.nn as nn
    from mlx_lm.models.cache import ArraysCache
    from seqconform.mlx_lm import wrap

    class RunningSum(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(50, 16), nn.Linear(16, 50)

        def make_cache(self):
            return [ArraysCache(1)]

        def __call__(self, tokens, cache=None):
            sums = mx.cumsum(self.embed(tokens), axis=1)
            if cache is not None:
                if cache[0][0] is not None and {reads_the_cache}:
                    sums = sums + cache[0][0]
                cache[0][0] = sums[:, -1:]
            return self.head(sums)

    adapter_for = wrap(RunningSum)
"""


@pytest.mark.parametrize(("reads", "split"), [("True", "pass"), ("tokens.shape[1] == 1", "fail")])
def test_a_users_own_class_is_graded(tmp_path, reads, split):
    adapter = tmp_path / "adapter.py"
    adapter.write_text(textwrap.dedent(_OWN_CLASS).format(reads_the_cache=reads))
    found = outcomes(adapter, "cache.prefill", "cache.split")
    assert found == {"cache.prefill": "pass", "cache.split": split}


def test_noise_is_of_the_given_size_and_leaves_the_model_as_it_was():
    model = model_of("llama")
    plain = model.forward(ROW)
    up, down = (model.forward_nudged(ROW, size, 0) - plain for size in (1e-3, -1e-3))
    assert 1e-3 < up.norm() / plain.norm() < 1e-2
    assert (up + down).norm() < 0.05 * up.norm()
    assert torch.equal(model.forward(ROW), plain)
