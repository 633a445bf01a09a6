"""Every setting of each library does the same job as the reference, once converted."""

import pytest
import torch

from benchmarks import runtimes, scans
from benchmarks.case import Setup
from benchmarks.runner import worst_output
from seqconform.impls.reference.prizma import Kernels


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return scans.draw_inputs(scans.Size(2, 3, 21, 16), Setup(torch.device("cpu")))


def assert_agrees(contender, inputs, cotangents=()):
    expected = scans._run(Kernels().delta_scan, inputs, cotangents)
    assert contender.settings
    for setting, prepare in contender.settings.items():
        for _ in range(2):  # a call must leave its inputs as they were
            error, output = worst_output(contender.outputs(prepare()()), expected)
            assert error < 1e-4, (setting, output)


@pytest.mark.parametrize("name", runtimes.PACKAGES)
def test_a_runtime_agrees(name, inputs):
    if not runtimes.is_installed(name):
        pytest.skip("needs the extra `bench`")
    assert_agrees(scans.runtime_contender(name, inputs), inputs)


def test_transformers_agrees_with_its_gradients(inputs):
    inputs = {name: tensor.requires_grad_() for name, tensor in inputs.items()}
    cotangents = [torch.randn_like(inputs[name]) for name in ("v", "state")]
    rules = scans.transformers_rules()
    assert_agrees(scans.library_contender("", rules, inputs, cotangents), inputs, cotangents)
