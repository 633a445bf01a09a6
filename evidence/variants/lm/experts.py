"""Layers that make discrete choices, which rounding can turn the other way."""

import torch
from torch import Tensor, nn

from evidence.variants.lm.hybrid import WIDTH, FeedForward

_EXPERTS = 4


class Experts(nn.Module):
    """Each token takes one expert."""

    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, _EXPERTS, bias=False)
        self.experts = nn.ModuleList(FeedForward() for _ in range(_EXPERTS))

    def forward(self, x: Tensor) -> Tensor:
        outputs = torch.stack([expert(x) for expert in self.experts], -2)
        return outputs.take_along_dim(self.chosen(x)[..., None, None], -2)[..., 0, :] / 2

    def chosen(self, x: Tensor) -> Tensor:
        return self.router(x).argmax(-1)


class NearlyTiedExperts(Experts):
    """Two of its experts score within a few float32 roundings of each other, on every token."""

    def chosen(self, x: Tensor) -> Tensor:
        weight = self.router.weight
        twin = weight[:1] + 2e-6 * weight[1:2]
        return nn.functional.linear(x, torch.cat([weight[:1], twin, weight[2:]])).argmax(-1)


class ExactlyTiedExperts(Experts):
    """Scores below zero all count as zero, and a tie goes another way in a call of one token."""

    def chosen(self, x: Tensor) -> Tensor:
        scores = (self.router(x) + 0.3).relu()
        return _EXPERTS - 1 - scores.flip(-1).argmax(-1) if x.shape[1] == 1 else scores.argmax(-1)
