"""The limit comes from the model's own rounding, and excuses ties but no fault."""

import pytest

from seqconform.conformance.lm.judging import SHARP
from tests.lm.grading import graded, outcomes

NUMPY = "tests.lm.numpy_model:"
OURS, RIGHT, WRONG = "tests.lm.adapters:", "evidence.variants:lm_", "evidence.mutants:lm_"
STEP = "cache.step"


@pytest.mark.parametrize("dtype", ["float32", "tf32", "float16", "bfloat16"])
def test_each_precision_passes_a_right_black_box_and_fails_a_lost_state(dtype):
    assert outcomes(f"{RIGHT}deep_black_box", STEP, dtype=dtype) == {STEP: "pass"}
    assert outcomes(f"{WRONG}scan_restarts", "cache.split", dtype=dtype) == {"cache.split": "fail"}


@pytest.mark.parametrize("target", [f"{WRONG}step_off_by_one_in_ten_thousand", f"{NUMPY}numpy_off"])
def test_float32_sees_an_error_of_one_in_ten_thousand(target):
    assert outcomes(target, STEP) == {STEP: "fail"}


def test_a_model_that_rounds_badly_gets_a_wider_limit_which_the_result_states():
    (result,) = graded(f"{OURS}badly_conditioned", STEP).values()
    assert (result.status, result.unseen) == ("pass", (SHARP,))
    assert graded(f"{RIGHT}deep_black_box", STEP)[STEP].unseen == ()


@pytest.mark.parametrize(
    ("target", "clause"),
    [
        (f"{OURS}noisy_steps", STEP),
        (f"{NUMPY}numpy_batch_off", "forward.batch"),
        (f"{WRONG}dropout_left_on", "forward.repeatable"),
    ],
)
def test_a_wrong_path_does_not_widen_its_own_limit(target, clause):
    assert outcomes(target, "forward.memory", clause) == {"forward.memory": "pass", clause: "fail"}


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        (f"{RIGHT}near_ties", "float32"),
        (f"{RIGHT}exact_ties", "float32"),
        (f"{RIGHT}exact_ties", "bfloat16"),
        (f"{RIGHT}routed", "bfloat16"),
        (f"{NUMPY}numpy_ties", "float32"),
    ],
)
def test_a_tie_is_no_failure(target, dtype):
    found = outcomes(target, STEP, "cache.long-decode", dtype=dtype)
    assert set(found.values()) == {"pass"}


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        (f"{WRONG}step_takes_zero_for_a_pad", "float32"),
        (f"{WRONG}step_takes_zero_for_a_pad", "bfloat16"),
        (f"{NUMPY}numpy_bad_token", "float32"),
    ],
)
def test_a_fault_on_one_token_value_is_no_tie(target, dtype):
    assert outcomes(target, STEP, dtype=dtype) == {STEP: "fail"}


@pytest.mark.parametrize("name", ["no_memory", "all_nan"])
def test_agreement_without_memory_passes_no_clause(name):
    assert outcomes(WRONG + name, STEP) == {STEP: "fail"}
    both = outcomes(WRONG + name, "forward.memory", STEP)
    assert both == {"forward.memory": "fail", STEP: "echo"}


def test_ids_that_are_ruled_out_neither_fail_nor_widen_the_limit():
    found = graded(f"{RIGHT}masked_ids", "cache.prefill", "generate.greedy").values()
    assert [each.status for each in found] == ["pass", "pass"]
    assert all(each.tightest.used > 1e-3 for each in found)


def test_rows_keep_to_the_limits_that_the_model_gives():
    assert "fail" not in outcomes(f"{NUMPY}numpy_short").values()
    (result,) = graded(f"{NUMPY}numpy_bad_limits", STEP).values()
    assert result.status == "fail" and "longest" in result.message
