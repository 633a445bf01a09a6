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
    best, greedy = logits.max(-1, keepdim=True)  # NaN in a row that holds one
    if not all(map(math.isfinite, scores := [score for (score,) in best.tolist()])):
        row = [*map(math.isfinite, scores)].index(False)
        raise ValueError(
            f"no token can be chosen: the largest logit of row {row} is {scores[row]}. "
            "The weights may not be finite, or the dtype may have overflowed"
        )
    if temperature == 0:
        return greedy
    # With the best score at 0 and float64, the smallest temperature cannot overflow.
    gaps = (logits - best).double()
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

    @classmethod
    def of(
        cls,
        temperature: float | None,
        top_p: float | None,
        stop: Collection[int],
        generator: torch.Generator | None,
    ) -> "Sampler":
        """To give `top_p` is to ask for sampling, so the temperature is then 1 by default."""
        if temperature is None:
            temperature = 0.0 if top_p is None else 1.0
        return cls(temperature, 1.0 if top_p is None else top_p, stop, generator)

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
