"""Bugs of the pinned mlx-lm, each beside a model that is sound in the same use."""

import pytest

from tests.lm.grading import graded, outcomes
from tests.lm.mlx_fixtures import uncompiled  # noqa: F401


@pytest.mark.parametrize(
    ("clause", "faulty", "layer", "sound"),
    [
        ("generate.batch", "mamba", "backbone.layers.0.mixer", "mamba2"),
        ("cache.right-padded", "olmo_hybrid", "model.layers.0.linear_attn", "qwen3_next"),
        ("cache.merge", "afm7", "model.kv_reuse_layers.0.self_attn", "llama"),
        ("cache.step", "plamo3", "model.layers.layers.0.mixer", "olmo3"),
        ("generate.assisted", "olmo3", "model.layers.0.self_attn", "olmo2"),
    ],
)
def test_wrong_numbers_are_traced_to_a_layer_and_shown_by_a_script(clause, faulty, layer, sound):
    result = graded("mlx-lm", clause, model=faulty)[clause]
    assert result.status == "fail"
    assert f"first layer that departs: {layer} " in result.model_dump_json()
    script = result.counterexample.script
    assert "seqconform" not in script
    with pytest.raises(AssertionError):
        exec(script, {})
    assert outcomes("mlx-lm", clause, model=sound) == {clause: "pass"}


def test_a_crash_on_a_promised_path_is_an_error_that_the_script_repeats():
    result = graded("mlx-lm", "cache.batch", model="gpt_bigcode")["cache.batch"]
    assert result.status == "error"
    with pytest.raises(ValueError, match="Only length-1 arrays"):
        exec(result.counterexample.script, {})


@pytest.mark.parametrize(
    ("model", "clause", "observed"),
    [
        ("mamba", "cache.rollback", "refused"),
        ("mamba", "cache.left-padded", "silently wrong"),
        ("llama4", "generate.batch", "refused"),
        ("llama", "cache.padded-turn", "refused"),
    ],
)
def test_what_is_not_promised_is_not_red(model, clause, observed):
    result = graded("mlx-lm", clause, model=model)[clause]
    assert (result.red, result.observed) == (False, observed)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_narrow_dtype_tells_the_faulty_model_from_the_sound_one(dtype):
    clause = "cache.right-padded"
    assert outcomes("mlx-lm", clause, model="mamba", dtype=dtype) == {clause: "fail"}
    assert outcomes("mlx-lm", clause, model="mamba2", dtype=dtype) == {clause: "pass"}
