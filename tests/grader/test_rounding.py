"""The equations at a lower precision round as torch does at that precision."""

import numpy as np
import pytest
import torch

from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.conformance.numerics.rounding import also_as

DTYPES = ["float32", "float16", "bfloat16"]
X, Y = np.random.default_rng(0).standard_normal((2, 40, 40)).astype(np.float32)


def narrow(dtype, *arrays):
    return [torch.from_numpy(each).to(getattr(torch, dtype)) for each in arrays]


@pytest.mark.parametrize("dtype", DTYPES)
def test_inputs_are_the_values_that_the_adapter_gets(dtype):
    values = X * np.float32(2.0) ** np.linspace(-30, 10, 40, dtype=np.float32)
    with precision.declared(dtype):
        assert np.array_equal(precision.stored(values), narrow(dtype, values)[0].float())


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_first_sample_has_torchs_bits(dtype):
    def equation(x, y):
        return (x * x + 1) / (y * y + 3) + 2

    with precision.declared(dtype):
        found = Oracle(equation, X, Y).rounded(0)
    assert np.array_equal(found, equation(*narrow(dtype, X, Y)).float())


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_other_samples_err_as_much_but_otherwise(dtype):
    with precision.declared(dtype):
        oracle = Oracle(lambda x, y: np.tanh(x @ y / 6) * y, X, Y)
        errors = [(oracle.rounded(sample) - oracle.exact).ravel() for sample in range(4)]
    assert all(0.5 < rms(each) / rms(errors[0]) < 2 for each in errors)
    assert np.abs(np.corrcoef(errors) - np.eye(4)).max() < 0.9


@pytest.mark.parametrize("product", [np.matmul, lambda x, y: np.einsum("ij,jk->ik", x, y)])
def test_tf32_rounds_the_operands_of_products_and_nothing_else(product):
    x, y = (each.double().numpy() for each in narrow("float16", X, Y))  # 11 bits, as TF32 has
    with precision.declared("tf32"):
        multiplied, added = Oracle(product, X, Y), Oracle(np.add, X, Y)
        assert rms(multiplied.rounded(0) - x @ y) < rms(multiplied.exact - x @ y) / 100
        assert np.array_equal(added.rounded(0), X + Y)


def test_rounding_goes_on_after_arrays_are_joined():
    with precision.declared("bfloat16"):
        oracle = Oracle(lambda x: np.where(x > 0, np.stack([x, x]), 1) / 3, X)
        assert np.array_equal(precision.stored(oracle.rounded(0)), oracle.rounded(0))


def test_a_rearranged_form_shows_in_the_samples_and_not_in_the_result():
    oracle = Oracle(also_as(lambda x: 2 * x, lambda x: 2 * x + 1), X)
    offsets = [round(float(np.mean(oracle.rounded(sample) - 2 * X))) for sample in range(4)]
    assert offsets == [0, 1, 0, 1]
    assert np.array_equal(oracle.exact, 2 * X)
