"""Choosing the next token."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor


def sample(
    logits: Tensor, temperature: float, generator: torch.Generator | None = None, top_p: float = 1.0
) -> Tensor:
    """Choose ids [B, 1] from logits [B, vocab]. Temperature 0 takes the best.

    Only the fewest likeliest tokens whose probabilities add up to `top_p` can be drawn.
    """
    if temperature == 0:
        return logits.argmax(-1, keepdim=True)
    # With the best score at 0 and float64, the smallest temperature cannot overflow.
    gaps = (logits - logits.amax(-1, keepdim=True)).double()
    chances = (gaps / temperature).softmax(-1)
    if top_p < 1:
        ranked, order = chances.sort(descending=True, stable=True)
        chances = chances.scatter(-1, order, ranked * (ranked.cumsum(-1) - ranked < top_p))
    return torch.multinomial(chances, 1, generator=generator)


@dataclass(frozen=True)
class Sampler:
    """The options of `generate`."""

    temperature: float
    top_p: float
    stop: Collection[int]
    generator: torch.Generator | None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be finite and at least 0, not {self.temperature}")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p}")

    def check_stop(self, vocab: int) -> None:
        if not isinstance(self.stop, Collection) or any(i not in range(vocab) for i in self.stop):
            raise ValueError(f"stop must list ids from 0 to {vocab - 1}, not {self.stop!r}")

    def choose(self, logits: Tensor) -> Tensor:
        return sample(logits, self.temperature, self.generator, self.top_p)

    def stops(self, chosen: Tensor) -> Tensor:
        """[B]: whether the token [B, 1] ends its row."""
        return torch.isin(chosen[:, 0], chosen.new_tensor([int(each) for each in self.stop]))


def last_real(logits: Tensor, mask: Tensor | None) -> Tensor:
    """[B, vocab]: of logits [B, T, vocab], those at each row's last real token."""
    if mask is None:
        return logits[:, -1]
    return logits[torch.arange(len(mask)), mask.cumsum(1).argmax(1)]
