"""What a failure of `lm` says, and the four kinds of outcome."""

import re
import shlex

import pytest

import seqconform
from tests.lm.grading import graded, outcomes
from tests.user import ROOT, only

NUMPY = f"{ROOT}/tests/lm/numpy_model.py:"
OURS = f"{ROOT}/tests/lm/adapters.py:"
UNPROMISED = ("forward.packed", "cache.rollback", "cache.saved", "cache.reset")


def test_three_methods_are_enough():
    found = outcomes(f"{NUMPY}numpy_right")
    assert {name for name, outcome in found.items() if outcome == "pass"} == {
        *("forward.memory", "forward.repeatable", "forward.causal", "forward.batch"),
        *("cache.step", "cache.batch", "cache.long-decode", "cache.fork"),
        *("serving.after-another", "serving.interleaved", "serving.mixed", "serving.callers"),
    }
    assert set(found.values()) == {"pass", "not_offered"}


def test_a_failure_has_its_shortest_calls_its_first_layer_and_a_script():
    found = graded(f"{OURS}watched", "cache.prefill", "cache.split", "generate.second-turn")
    assert [each.outcome for each in found.values()] == ["pass", "fail", "echo"]
    example, told = found["cache.split"].counterexample, {}
    assert example.diagnosis[0].startswith("first layer that departs: recurrence ")
    exec(example.script, told)
    start, first, second = told["calls"]
    assert start == {"method": "init_state", "state": 1, "arguments": {"batch": 1}}
    [[earlier]], [[one, other]] = first["arguments"]["tokens"], second["arguments"]["tokens"]
    assert example.inputs["call 3"] == f"extend(tokens=[[{one}, {other}]], state1)"
    assert 0 < told["wrong"].pop("limit") < 1e-3
    assert told["wrong"] == {"row": 0, "column": 0, "tokens": [earlier, one, other], "position": 1}


def test_one_crash_is_told_once():
    found = outcomes(f"{OURS}step_raises", "cache.step", "cache.batch", "generate.greedy")
    assert list(found.values()) == ["error", "echo", "echo"]


def test_on_a_promised_path_wrong_numbers_a_refusal_and_a_crash_are_red():
    found = outcomes(f"{OURS}undeclared", *UNPROMISED)
    assert list(found.values()) == ["fail", "inconclusive", "error", "pass"]


def test_an_unpromised_path_is_tried_and_fails_nothing(user):
    clauses = only(*(f"lm.{each}" for each in (*UNPROMISED, "serving.mixed")))
    ran = user.run("grade", f"{OURS}declared", "--out=out", *clauses)
    assert ran.status == 0
    observed = [ran.results[f"lm.{each}"]["observed"] for each in UNPROMISED]
    assert observed == ["silently wrong", "refused", "crashed", "right"]
    assert "SILENTLY WRONG lm.forward.packed" in ran.printed
    assert "python out/cases/lm.forward.packed.py" in ran.printed
    assert "raise SystemExit(1)" in (ran.out / "cases/lm.forward.packed.py").read_text()
    for page in ("report.md", "report.html"):
        assert "raise SystemExit(1)" in (ran.out / page).read_text("utf-8")


def test_the_model_reaches_the_adapter_and_the_commands_that_repeat_a_failure(user):
    options = ("--model=off", "--trust-remote-code", "--seed=3", "--clause=lm.cache.step")
    ran = user.call("grade", f"{NUMPY}named", *options, "--out=out")
    assert (ran.status, ran.report["implementation"]["name"]) == (1, f"{NUMPY}named off")
    replay, rerun = (shlex.split(each)[1:] for each in ran.results["lm.cache.step"]["reproduce"])
    assert replay[-2:] == ["--seed", "3"]
    assert (user.call(*replay).status, user.call(*rerun).status) == (1, 1)


@pytest.mark.parametrize(
    ("adapter", "said"), [("named", "there is no model other"), ("numpy_right", "takes no --model")]
)
def test_a_model_that_cannot_be_had_is_refused(user, adapter, said):
    with pytest.raises(seqconform.CannotGrade, match=said):
        seqconform.grade(NUMPY + adapter, model="other")


def test_a_missing_library_is_named(user):
    user.write("mlx/__init__.py", "raise ModuleNotFoundError(name='mlx')")
    ran = user.run("grade", "mlx-lm", "--model=mamba", PYTHONPATH=str(user.folder))
    assert ran.status == 2
    assert "the package mlx is not installed" in ran.printed and "Traceback" not in ran.printed


def test_the_guides_model_conforms(user):
    guide = (ROOT / "docs/guides/language-models.md").read_text("utf-8")
    adapter = user.write("adapter.py", re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    assert set(outcomes(adapter, "forward.causal", "cache.step", "cache.fork").values()) == {"pass"}


@pytest.mark.parametrize(("name", "fork"), [("select", "pass"), ("step", "not_offered")])
def test_an_announced_update_in_place_is_no_fault(name, fork):
    found = outcomes(f"{NUMPY}numpy_{name}_in_place", "cache.fork", "serving.mixed")
    assert found == {"cache.fork": fork, "serving.mixed": "pass"}


def test_a_crash_on_a_long_row_says_how_to_declare_the_longest():
    (result,) = graded(f"{NUMPY}numpy_table_of_32", "cache.long-decode").values()
    assert result.status == "error" and "row_limits" in result.counterexample.diagnosis[0]
