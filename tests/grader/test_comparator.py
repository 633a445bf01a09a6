"""The one place where numbers are judged."""

import numpy as np
import pytest

from seqconform.conformance.core.errors import Inexact, OutOfRange, Violation
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.comparator import limit, measure, require_same_bits
from seqconform.conformance.numerics.oracle import Oracle

LEAST = {"float32": 2**-20, "tf32": 2**-10, "float16": 2**-10, "bfloat16": 2**-7}
MULTIPLE = {"float32": 20, "tf32": 8, "float16": 8, "bfloat16": 8}


def given(values):
    """An oracle that makes no error of its own."""
    return Oracle(lambda x: x, np.asarray(values, float))


def judged(actual, oracle, *options, **named):
    return measure("x", np.asarray(actual), oracle.exact, oracle, *options, **named)


@pytest.mark.parametrize("dtype", LEAST)
@pytest.mark.parametrize("size", [2.0**-8, 1.0, 2.0**10])
@pytest.mark.parametrize(("share", "fails"), [(0.99, False), (1.01, True)])
def test_an_easy_case_allows_a_multiple_of_the_least_error(dtype, size, share, fails):
    multiple = share * MULTIPLE[dtype]
    with precision.declared(dtype):
        oracle = given(np.full(4, size))
        margin, violation, _ = judged(oracle.exact * (1 + multiple * LEAST[dtype]), oracle)
    assert margin.error == pytest.approx(multiple)
    assert isinstance(violation, Inexact) == fails


def test_one_wrong_value_is_not_lost_among_many():
    actual = np.ones(10**6)
    actual[5] += 30 * LEAST["float32"]
    margin, violation, _ = judged(actual, given(np.ones(10**6)))
    assert (margin.limit, violation.difference.where) == ("largest", "[5]")


def test_many_small_errors_are_not_lost_beside_one_large_value():
    oracle = given([1000] + [0] * 9999)
    margin, violation, _ = judged(oracle.exact + limit(oracle) / 2, oracle)
    assert margin.limit == "RMS"
    assert "in RMS" in str(violation)


def test_a_case_that_cancels_widens_its_own_limit():
    x = np.random.default_rng(0).standard_normal(100).astype(np.float32)
    easy, hard = Oracle(lambda x: (x + 1) - 1, x), Oracle(lambda x: (x + 10_000) - 10_000, x)
    honest = (x + 10_000) - 10_000
    assert judged(honest, easy).violation
    assert not judged(honest, hard).violation
    assert judged(honest + 0.05, hard).violation


@pytest.mark.parametrize("size", [1.01, 10, 1e12])
def test_the_answer_has_no_part_in_its_limit(size):
    oracle = Oracle(lambda x: (x + 10_000) - 10_000, np.linspace(-1, 1, 100))
    actual = oracle.exact.copy()
    actual[3] += size * limit(oracle)
    assert judged(actual, oracle).margin.used == pytest.approx(size)


def test_a_limit_that_zeros_would_meet_is_reported():
    with precision.declared("bfloat16"):
        oracle = Oracle(lambda x: (x + 1000) - 1000, np.linspace(-1, 1, 100))
        assert judged(np.zeros(100), oracle)[1:] == (None, True)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("stated", [None, 1e-4])
def test_what_is_not_finite_fails_even_against_itself(bad, stated):
    for expected in (np.ones(2), np.array([1, bad])):
        with np.errstate(invalid="ignore"):
            found = measure("x", np.array([1, bad]), expected, given([1, 1]), stated=stated)
        assert "NaN or an infinity" in str(found.violation)
        assert not isinstance(found.violation, Inexact)
        assert np.isfinite(found.margin.error)


def test_shapes_do_not_broadcast():
    with pytest.raises(Violation, match=r"shape \[1\], not \[3\]"):
        judged(np.ones(1), given(np.ones(3)))


def test_an_expected_zero_is_exact_unless_its_terms_are_large():
    assert "should be zero" in str(judged([1e-8], given([0])).violation)
    cancelling = Oracle(lambda x: 3 * x - x - 2 * x, np.linspace(1, 2, 9))
    assert not judged(np.full(9, 1e-8), cancelling).violation


def test_a_stated_bound_is_absolute_and_holds_in_float32_only():
    oracle = given([1e3, 1e3])
    assert judged(oracle.exact + 2e-4, oracle, stated=1e-4).violation
    assert not judged(oracle.exact + 9e-5, oracle, stated=1e-4).violation
    with precision.declared("tf32"):
        assert not judged(oracle.exact + 2e-4, oracle, stated=1e-4).violation


def test_a_true_result_past_float16_is_not_judged():
    with precision.declared("float16"), pytest.raises(OutOfRange):
        judged([np.inf], Oracle(lambda x: x * x, np.array([300.0])))


def test_the_first_difference_is_the_earliest_token():
    actual = np.ones((2, 4))
    actual[0, 3], actual[1, 2] = 9, 2
    difference = judged(actual, given(np.ones((2, 4))), "B T").violation.difference
    assert (difference.where, difference.expected, difference.actual) == ("[B=1, T=2]", "1", "2")
    assert [each > 1 for each in difference.error_by_position] == [False, False, True, True]


@pytest.mark.parametrize(("actual", "expected"), [(-0.0, 0.0), (1 + 2**-23, 1.0), (np.nan, np.nan)])
def test_bitwise_means_bits(actual, expected):
    with pytest.raises(Violation):
        require_same_bits("x", np.float32([actual]), np.float32([expected]))
