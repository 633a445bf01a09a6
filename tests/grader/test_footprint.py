"""Measuring what a call allocates, with the oldest torch that a worker supports too."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from seqconform.conformance.worker.footprint import allocated


@pytest.mark.filterwarnings("error::FutureWarning")
def test_the_largest_allocation_of_a_torch_call():
    assert max(allocated(lambda: torch.zeros(10).repeat(100), torch)) == 4_000


def test_a_profiler_that_calls_every_device_cuda():
    old_torch = MagicMock()
    profile = old_torch.autograd.profiler.profile.return_value.__enter__.return_value
    profile.function_events = [SimpleNamespace(cpu_memory_usage=8, cuda_memory_usage=64)]
    assert allocated(list, old_torch) == [64]
