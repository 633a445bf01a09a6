"""A standalone script makes the calls that the adapter made, and passes once the bug is gone."""

import numpy as np
import pytest
import torch

from tests.lm.mlx_fixtures import uncompiled  # noqa: F401
from tests.lm.test_mlx_models import model_of


def call(method, state=None, source=None, **arguments):
    numbers = {"state": state, "source": source}
    return {"method": method, "arguments": arguments} | {k: v for k, v in numbers.items() if v}


def test_a_script_follows_each_row_through_every_call_on_a_cache():
    calls = [
        call("init_state", 1, batch=2),
        call("extend_padded", 1, tokens=[[9, 1, 2], [3, 4, 5]], mask=[[0, 1, 1], [1, 1, 1]]),
        call("select", 1, rows=[1, 0, 0]),
        call("select", 1, rows=[2]),
        call("extend_padded", 1, tokens=[[6, 9]], mask=[[1, 0]]),
        call("extend", 1, tokens=[[7, 9, 9]]),
        call("rollback_state", 1, count=2),
        call("reload_state", 1),
        call("fork_state", 2, 1),
        call("step", 2, tokens=[[9]]),
        call("fork_state", 3, 2),
        call("merge_states", 2, 3),
        call("merge_states", 2, 1),
        call("step", 2, tokens=[[9, 9], [9, 9], [8, 10]]),
    ]
    wrong = {"row": 2, "column": 0, "tokens": [1, 2, 6, 7, 8, 10], "position": 5, "limit": 1e-4}
    model = model_of("llama")
    exec(model.write_script(calls, wrong), {})
    with pytest.raises(AssertionError):
        exec(model.write_script(calls, wrong | {"row": 1}), {})


@pytest.mark.parametrize(
    ("method", "prompts", "options"),
    [
        ("greedy", [[1, 2]], {}),
        ("greedy", [[1, 2], [3, 4, 5, 6]], {}),
        ("chunked", [[1, 2], [3, 4, 5, 6]], {"chunk": 2}),
        ("turns", [[1, 2], [3]], {}),
        ("assisted", [[1, 2]], {}),
        ("assisted_turns", [[1, 2], [3]], {}),
        ("static", [[1, 2]], {}),
        ("static_chunked", [[1, 2, 3, 4]], {"chunk": 2}),
        ("continuous", [[1, 2], [3], [4, 5, 6]], {"slots": 2}),
    ],
)
def test_a_script_generates_what_the_adapter_does(method, prompts, options):
    model, names = model_of("qwen2"), {}
    tokens, scores = getattr(model, f"generate_{method}")(prompts, 4, **options)
    generation = call(f"generate_{method}", prompts=prompts, new_tokens=4, **options)
    exec(model.write_script([generation], None), names)
    assert len(names["rows"]) == len(prompts)
    for number, row in enumerate(names["rows"]):
        assert len(row) == 4 - (number % 3 if method == "continuous" else 0)
        assert [token for token, _ in row] == tokens[number, : len(row)].tolist()
        assert torch.equal(torch.tensor(np.array(row[-1][1])), scores[number, len(row) - 1])
