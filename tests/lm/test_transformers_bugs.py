"""Real bugs of the pinned transformers, each beside a sound model on the same path."""

import re

import pytest
import torch

from seqconform.impls.third_party.transformers_lm import adapter_for
from tests.lm.grading import graded, outcomes


def run(script):
    assert "seqconform." not in script
    with torch.enable_grad():  # which restores what the script switches off
        exec(script, {})


@pytest.mark.parametrize(
    ("broken", "sound", "clause", "layer"),
    [
        ("mamba", "mamba2", "cache.split", "backbone.layers.0.mixer"),
        ("jamba", "bamba", "cache.rollback", "model.layers.0.mamba"),
        ("bamba", "lfm2", "cache.inferred-positions", "model.rotary_emb"),
        ("minimax", "mistral", "generate.beams", "model.layers.1.self_attn"),
        ("recurrent_gemma", "mamba", "serving.after-another", "model.layers.0.temporal_block"),
        ("zamba2", "mamba2", "cache.step", r"model.layers.\d.mamba\w*"),  # needs a small time step
        ("lfm2", "gpt2", "forward.left-padded", "model.layers.0.conv"),  # needs an option
        ("roberta", "bert", "generate.greedy", "roberta.embeddings.position_embeddings"),
    ],
)
def test_a_bug_is_found_and_its_script_shows_it(broken, sound, clause, layer, capsys):
    result = graded("transformers", clause, model=broken)[clause]
    assert result.status == "fail"
    assert re.search(f"first layer that departs: {layer} ", str(result.counterexample.diagnosis))
    with pytest.raises(AssertionError):
        run(result.counterexample.script)
    assert "Off by" in capsys.readouterr().out
    assert outcomes("transformers", clause, model=sound) == {clause: "pass"}


def test_rwkv_mixes_rows_and_what_it_does_not_promise_is_kept_apart():
    clauses = ["cache.step", "cache.batch", "forward.left-padded", "generate.assisted"]
    results = graded("transformers", *clauses, model="rwkv")
    assert [results[each].status for each in clauses[:2]] == ["pass", "fail"]
    assert [results[each].observed for each in clauses[2:]] == ["silently wrong", "refused"]
    with pytest.raises(AssertionError, match="2, 2, 128"):
        run(results["cache.batch"].counterexample.script)


def test_a_crash_on_a_promised_path_is_an_error_that_its_script_repeats():
    result = graded("transformers", "cache.resize", model="lfm2")["cache.resize"]
    assert result.status == "error"
    with pytest.raises(AttributeError, match="batch_select_indices"):
        run(result.counterexample.script)


def sent(method, state=None, **arguments):
    return {"method": method, "arguments": arguments} | ({"state": state} if state else {})


PROMPTS = {"prompts": [[5, 6, 7], [8]], "new_tokens": 3}
SESSION = [
    sent("init_state", 1, batch=2),
    sent("extend_without_positions", 1, tokens=[[9], [9]]),
    sent("reset_state", 1),
    sent("extend_padded", 1, tokens=[[3, 4], [9, 5]], mask=[[True, True], [False, True]]),
    sent("fork_state", 2) | {"source": 1},
    sent("select", 2, rows=[1, 0]),
    sent("select", 2, rows=[1, 0, 1]),
    sent("begin_draft", 2, count=2),
    sent("extend", 2, tokens=3 * [[6, 9]]),
    sent("rollback_state", 2, count=1),
    sent("step", 2, tokens=3 * [[7, 8]]),
]


@pytest.fixture(scope="module")
def llama():
    options = {"dtype": "float32", "device": "cpu", "seed": 0, "trust_remote_code": False}
    return adapter_for(model="llama", **options).OPERATIONS["lm.model"]()


@pytest.mark.parametrize(
    "calls",
    [
        SESSION,
        [sent("forward_padded", tokens=2 * [[5, 6, 7, 8]], mask=2 * [4 * [True]])],
        [sent("generate_beams", **PROMPTS, beams=2)],
        [sent("generate_static_chunked", **PROMPTS, chunk=2)],
        [sent("generate_turns", **PROMPTS)],
        [sent("generate_assisted_turns", **PROMPTS)],
        [sent("generate_continuous", **PROMPTS, slots=2)],
    ],
    ids=lambda calls: calls[-1]["method"],
)
def test_a_script_passes_where_there_is_no_bug(llama, calls, capsys):
    method = calls[-1]["method"]
    row = 0 if method == "generate_assisted_turns" else 1  # only its first turn is sound
    column = 3 if method == "forward_padded" else 0
    where = {"row": row, "column": column, "tokens": [5, 6, 7, 8], "position": 3, "limit": 1e-4}
    run(llama.write_script(calls, where))
    assert "Off by" in capsys.readouterr().out


def test_a_refusal_leaves_no_trace_on_later_models():
    """Continuous batching changes the config's attention, and then refuses this model's layers."""
    found = outcomes("transformers", "forward.causal", model="deepseek_v4")
    assert found == {"forward.causal": "pass"}
