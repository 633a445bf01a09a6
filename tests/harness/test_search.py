"""Drawing, shrinking, and what it takes to pass."""

import contextlib

import numpy as np
import pytest
from hypothesis import strategies as st

from conformance.harness.adapter import Adapter
from conformance.harness.check import Check
from conformance.harness.comparator import Limit
from conformance.harness.grading import grade_check
from conformance.harness.plan import Plan
from tests.user import OUTPUT, scan_adapter

NUMBERS = st.fixed_dictionaries({"n": st.integers(0, 19)})


@pytest.fixture
def graded(user):
    user.write("adapter.py", scan_adapter())

    def grade(holds, needs=(), **options):
        with contextlib.closing(Adapter(Plan(target="adapter.py", **options))) as adapter:
            check = Check(OUTPUT, NUMBERS, holds, 20, frozenset(needs), bfloat16=False)
            return grade_check(adapter, check, shrink_seconds=60).result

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


def test_a_failure_is_shrunk(graded):
    result = graded(lambda trial, n: trial.require(n < 7, "too large"))
    assert (result.status, result.counterexample.inputs) == ("fail", {"n": "7"})


def test_a_failure_that_does_not_repeat_still_fails(graded):
    outcomes = iter([True, True, False])
    assert graded(lambda trial, n: trial.require(next(outcomes, True), "once")).status == "fail"


def test_a_situation_that_never_came_up_is_no_pass(graded):
    result = graded(lambda trial, n: trial.require(True, ""), needs=["an edit"])
    assert result.status == "error"
    assert "never came up: an edit" in result.message


def test_comparing_only_zeros_is_no_pass(graded):
    result = graded(lambda trial, n: trial.close("x", np.zeros(2), np.zeros(2), Limit("x", 1)))
    assert result.status == "error"


def test_one_unlucky_sample_of_a_floor_is_no_false_alarm(graded):
    def holds(trial, n):
        samples = iter([0.0, 100.0])
        trial.close("x", np.array([1 + 1e-6]), np.ones(1), Limit("x", 1), floor=samples.__next__)

    assert graded(holds).status == "pass"
