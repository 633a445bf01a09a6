"""Drawing, shrinking, and what it takes to pass."""

import numpy as np
import pytest
from hypothesis import strategies as st

from seqconform.conformance.adapters.process import WorkerProcess
from seqconform.conformance.checks.check import Check
from seqconform.conformance.common.drawing import named
from seqconform.conformance.numerics.oracle import Oracle
from tests.graded import result_for
from tests.user import OUTPUT, scan_adapter

NUMBERS = named(n=st.integers(0, 19))


@pytest.fixture
def graded(user):
    user.write("adapter.py", scan_adapter())

    def grade(holds, needs=(), simplest=True, **options):
        check = Check(OUTPUT, NUMBERS, holds, 20, needs, simplest=simplest)
        return result_for("adapter.py", OUTPUT, True, check, WorkerProcess, **options)

    return grade


def drawn(graded, **options):
    seen = []
    graded(lambda trial, n: trial.require(not seen.append(n), ""), **options)
    return seen


@pytest.mark.parametrize("seed", range(3))
def test_every_choice_comes_up_before_any_repeats(graded, seed):
    assert set(drawn(graded, seed=seed)) == set(range(20))


def test_a_profile_runs_the_first_cases_of_a_deeper_one(graded):
    quick, standard = drawn(graded, profile="quick"), drawn(graded)
    assert len(quick) < len(standard)
    assert standard[: len(quick)] == quick


def test_the_simplest_case_is_neither_run_nor_counted_when_left_out(graded):
    assert drawn(graded) == [0, *drawn(graded, simplest=False)]


def test_a_failure_is_shrunk(graded):
    result = graded(lambda trial, n: trial.require(n < 7, "too large"))
    assert (result.status, result.counterexample.inputs) == ("fail", {"n": "7"})


def test_a_failure_that_does_not_repeat_still_fails(graded):
    outcomes = iter([True, True, False])
    assert graded(lambda trial, n: trial.require(next(outcomes, True), "once")).status == "fail"


def test_a_situation_that_never_came_up_is_no_pass(graded):
    result = graded(lambda trial, n: trial.require(True, ""), needs=["an edit"])
    assert (result.outcome, result.red) == ("inconclusive", True)
    assert "never came up: an edit" in result.message


def test_comparing_only_zeros_is_no_pass(graded):
    result = graded(lambda trial, n: trial.close("x", np.zeros(2), Oracle(np.abs, np.zeros(2))))
    assert (result.outcome, result.red) == ("inconclusive", True)


def test_a_precision_whose_limit_zeros_would_meet_gives_no_pass(graded):
    def holds(trial, n):
        oracle = Oracle(lambda x: (x + 1000) - 1000, np.linspace(-1, 1, 50))
        trial.close("x", oracle.rounded(0), oracle)

    assert graded(holds).status == "pass"
    result = graded(holds, dtype="float16")
    assert (result.status, "too coarse" in result.message) == ("not_offered", True)


def test_only_sizes_that_supports_leaves_out_excuse_a_clause(graded, user):
    def swamped(trial, n):
        oracle = Oracle(lambda x: (x + 1e7) - 1e7, np.linspace(-1, 1, 50))
        trial.close("x", oracle.rounded(0), oracle)

    def outcomes(table):
        user.write("adapter.py", scan_adapter() + f"SUPPORTS = {{'prizma.delta_scan': {table}}}")
        lacking = graded(lambda trial, n: trial.require(True, ""), needs=["an edit"])
        return lacking.outcome, graded(swamped).outcome

    assert outcomes({"K": [8]}) == ("not_offered", "inconclusive")
    assert outcomes({}) == ("inconclusive", "inconclusive")


def test_a_case_past_the_dtypes_range_is_drawn_again(graded):
    seen = []

    def holds(trial, n):
        oracle = Oracle(lambda x: x * x, np.full(1, 1.0 + 10 * n))
        trial.close("x", oracle.exact, oracle)
        seen.append(n)

    assert graded(holds, dtype="float16").status == "pass"
    assert max(seen) == 12
