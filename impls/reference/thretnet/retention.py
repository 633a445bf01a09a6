"""Normalised RetNet retention, in its parallel and its recurrent form.

q and k are [B,8,T,32], and v and the reads [B,8,T,48]. `valid` [B,T] marks each row's real tokens,
which come before its padding.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import torch
from torch import Tensor

from seqconform.impls.reference.layers import rms_norm, widened
from seqconform.spec.thretnet import geometry
from seqconform.spec.thretnet.geometry import HEADS, KEY_WIDTH, VALUE_WIDTH

P = ParamSpec("P")
R = TypeVar("R")

DECAYS = tuple(1 - 1 / (32 << head) for head in range(HEADS))  # γ = 1 − 2^−(5 + h)
LONGEST_WHOLE, _BLOCK = 1024, 32  # all the scores of 32,768 tokens would take 34 GB


def widening(method: Callable[P, R]) -> Callable[P, R]:
    """Compute in at least float32: bfloat16 would round the decay to 1 from head 4 on."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> R:
        wide: Any = [widened(arg) if isinstance(arg, Tensor) else arg for arg in args]
        return method(*wide, **kwargs)

    return call


class Bank(NamedTuple):
    """A memory bank. A model's state stacks those of its layers along a first axis."""

    state: Tensor  # [B,8,32,48]: the decayed sum of k vᵀ, over the root of the count
    count: Tensor  # type: ignore[assignment]  # [B,8]: the decayed count of the tokens written

    @classmethod
    def empty(cls, *leading: int, like: Tensor) -> Self:
        count = like.new_zeros(*leading, HEADS, dtype=torch.promote_types(like.dtype, torch.float))
        return cls(count.new_zeros(*count.shape, KEY_WIDTH, VALUE_WIDTH), count)

    @property
    def written(self) -> Tensor:
        """[B]: whether any token has been written."""
        return self.count[..., 0] > 0


class Retention:
    decays: tuple[float, ...] = DECAYS
    mass_range = geometry.SCORE_MASS_RANGE
    rms_epsilon = geometry.RMS_EPSILON

    def fade(self, age: Tensor, like: Tensor) -> Tensor:
        """γ^age, or 0 where age is negative. The heads broadcast along the last axis but two."""
        return like.new_tensor(self.decays)[:, None, None] ** age.clamp(min=0) * (age >= 0)

    def decay_mask(self, q: Tensor) -> Tensor:
        """[8,T,T]: what is left of token j at token t."""
        time = torch.arange(q.shape[2], device=q.device)
        return self.fade(time[:, None] - time, q)

    def blocks(self, q: Tensor, k: Tensor, v: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Queries with the keys, values and decays that they see. A long row's come in turns."""
        length = q.shape[2]
        if length <= LONGEST_WHOLE:
            yield q, k, v, self.decay_mask(q)
            return
        time = torch.arange(length, device=q.device)
        last = self.fade(time[-_BLOCK:, None] - time, q)  # any other block's is a corner of this
        for start in range(0, length, _BLOCK):
            end = min(start + _BLOCK, length)
            yield q[:, :, start:end], k[:, :, :end], v[:, :, :end], last[:, start - end :, -end:]

    def scores(self, q: Tensor, k: Tensor, mask: Tensor) -> Tensor:
        return q @ k.mT * mask

    def normalised(self, mask: Tensor) -> Tensor:
        return mask / mask.sum(-1, keepdim=True).sqrt()

    def score_mass(self, scores: Tensor) -> Tensor:
        return scores.detach().abs().sum(-1, keepdim=True).clamp(*self.mass_range)

    @widening
    def decayed_sum(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.cat([self.scores(q, k, mask) @ v for q, k, v, mask in self.blocks(q, k, v)], 2)

    @widening
    def parallel_retention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        reads = []
        for queries, keys, values, mask in self.blocks(q, k, v):
            scores = self.scores(queries, keys, self.normalised(mask))
            reads.append(scores @ values / self.score_mass(scores))
        return torch.cat(reads, 2)

    @widening
    def parallel_bank(self, k: Tensor, v: Tensor, *, valid: Tensor) -> Bank:
        """What the tokens leave in a bank that was empty."""
        age = valid.sum(1, keepdim=True) - 1 - torch.arange(k.shape[2], device=k.device)
        left = self.fade(age[:, None, :, None], k)
        count = left.sum(2, keepdim=True)
        # A count is 0 or at least 1.
        return Bank((k * left).mT @ v / count.clamp(min=1).sqrt(), count[..., 0, 0])

    def write(self, bank: Bank, k: Tensor, v: Tensor) -> Bank:
        """Add one token, k [B,8,32] and v [B,8,48]."""
        decay = k.new_tensor(self.decays)
        count = decay * bank.count + 1
        kept = (decay * bank.count.sqrt())[..., None, None] * bank.state
        state = torch.addcmul(kept, k.unsqueeze(-1), v.unsqueeze(-2))
        return Bank(state / count.sqrt()[..., None, None], count)

    def hold(self, bank: Bank, written: Bank, valid: Tensor) -> Bank:
        """`written` in the rows that are `valid` [B], and `bank` in the others."""
        return Bank(
            torch.where(valid[:, None, None, None], written.state, bank.state),
            torch.where(valid[:, None], written.count, bank.count),
        )

    @widening
    def recurrent_retention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        state: Tensor,
        count: Tensor,
        *,
        valid: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The reads, and the state and count after the last token."""
        bank, reads = Bank(state, count), []
        if valid is not None and q.shape[2] > 1 and valid.all():  # a step must not wait for a GPU
            valid = None
        for t, (query, key, value) in enumerate(
            zip(*(x.unbind(2) for x in (q, k, v)), strict=True)
        ):
            written = self.write(bank, key, value)
            reads.append(query.unsqueeze(2) @ written.state)
            bank = written if valid is None else self.hold(bank, written, valid[:, t])
        return torch.cat(reads, 2), *bank

    @widening
    def frozen_read(self, q: Tensor, state: Tensor) -> Tensor:
        return q @ state

    @widening
    def head_norm(self, read: Tensor) -> Tensor:
        return rms_norm(read, self.rms_epsilon)
