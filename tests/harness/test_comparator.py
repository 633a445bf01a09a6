"""The one place where numbers are judged."""

import numpy as np
import pytest

from conformance.harness.comparator import EPSILON, Bound, Limit, measure, require_same_bits
from conformance.harness.outcomes import Violation

LIMIT = Limit("limit", 100, bfloat16=4)
EPS = EPSILON["float32"]


@pytest.mark.parametrize("size", [1e-20, 1.0, 1e20])
@pytest.mark.parametrize(("epsilons", "fails"), [(99, False), (101, True)])
def test_error_is_relative_to_the_rms(size, epsilons, fails):
    expected = size * np.array([2.0, 0, 0, 0])
    actual = expected + np.array([0, 0, size * epsilons * EPS, 0])
    margin, violation = measure("x", actual, expected, LIMIT, "float32")
    assert margin.error == pytest.approx(epsilons)
    assert (violation is not None) == fails


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("limit", [LIMIT, Bound("bound", 1e-4)])
def test_what_is_not_finite_fails_even_against_itself(bad, limit):
    for expected in (np.ones(2), np.array([1, bad])):
        margin, violation = measure("x", np.array([1, bad]), expected, limit, "float32")
        assert "NaN or an infinity" in str(violation)
        assert np.isfinite(margin.error)


def test_shapes_do_not_broadcast():
    with pytest.raises(Violation, match=r"shape \[1\], not \[3\]"):
        measure("x", np.ones(1), np.ones(3), LIMIT, "float32")


def test_an_expected_zero_is_exact_unless_the_terms_are_large():
    actual, expected = np.array([EPS]), np.zeros(1)
    assert "should be zero" in str(measure("x", actual, expected, LIMIT, "float32")[1])
    assert measure("x", actual, expected, LIMIT, "float32", floor=1.0)[1] is None


def test_a_stated_bound_is_absolute():
    expected = np.full(2, 1e3)
    assert measure("x", expected + 2e-4, expected, Bound("bound", 1e-4), "float32")[1]
    assert not measure("x", expected + 9e-5, expected, Bound("bound", 1e-4), "float32")[1]


def test_the_first_difference_is_the_earliest_token():
    expected = np.ones((2, 4))
    actual = expected.copy()
    actual[0, 3], actual[1, 2] = 9, 2
    difference = measure("x", actual, expected, LIMIT, "float32", "B T")[1].difference
    assert (difference.where, difference.expected, difference.actual) == ("[B=1, T=2]", "1", "2")
    assert [each > 1 for each in difference.error_by_position] == [False, False, True, True]


@pytest.mark.parametrize(("actual", "expected"), [(-0.0, 0.0), (1 + EPS, 1.0), (np.nan, np.nan)])
def test_bitwise_means_bits(actual, expected):
    with pytest.raises(Violation):
        require_same_bits("x", np.float32([actual]), np.float32([expected]))
