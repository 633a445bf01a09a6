"""What docs/guides/use-the-models.md says of DistributedDataParallel."""

import pytest
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from tests.compiled.models import MODELS, TOKENS, pair


@pytest.fixture
def process_group(tmp_path):
    distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    yield
    distributed.destroy_process_group()


def train(model, **options):
    wrapped = DistributedDataParallel(model, **options)
    for _ in range(2):
        wrapped(TOKENS[2:, :2]).sum().backward()


@pytest.mark.parametrize("architecture", MODELS)
def test_it_must_be_told_of_unused_parameters(process_group, architecture):
    compiled, reference = pair(architecture)
    for model in (compiled, reference):
        train(model, find_unused_parameters=True)
    with pytest.raises(RuntimeError, match="find_unused_parameters"):
        train(compiled)
