"""Each example builds a row from a set of numbers, and is tested on sets that it never saw."""

from itertools import combinations

import torch
from torch import Tensor


class Sets:
    """Every set of `size` numbers below `limit`, sorted. A fixed quarter of them is held out."""

    def __init__(self, limit: int, size: int) -> None:
        sets = torch.tensor(list(combinations(range(limit), size)))
        sets = sets[torch.randperm(len(sets), generator=torch.Generator().manual_seed(0))]
        self.held_out, self.training = sets.tensor_split([len(sets) // 4])

    def batch(self, count: int, generator: torch.Generator) -> Tensor:
        """[count, size]: random sets to train on."""
        return self.training[torch.randint(len(self.training), (count,), generator=generator)]


def shuffled(rows: Tensor, generator: torch.Generator) -> Tensor:
    """Each row of [B, n] in a random order of its own."""
    return rows.gather(1, torch.rand(rows.shape, generator=generator).argsort(1))
