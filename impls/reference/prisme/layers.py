"""The building blocks of both the backbone and the workspace."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqconform.impls.reference.layers import in_wide_range, rms_norm, widened
from seqconform.spec.prisme.config import INIT_STD, RMS_EPSILON

_MOST_SCORES = 2**22  # per head at one time: all those of 32,768 tokens would take gigabytes


def _draw(weight: Tensor) -> None:
    if not weight.is_meta:  # there is nothing to fill, and trying takes seconds of imports
        nn.init.normal_(weight, std=INIT_STD)


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int, *, bias: bool = False) -> None:
        super().__init__(inputs, outputs, bias)

    def reset_parameters(self) -> None:
        _draw(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class Table(nn.Embedding):
    def reset_parameters(self) -> None:
        _draw(self.weight)


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.eps = RMS_EPSILON
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.eps) * self.weight


class Mlp(nn.Module):
    """SwiGLU, under Llama's names."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_proj = Dense(width, hidden)
        self.up_proj = Dense(width, hidden)
        self.down_proj = Dense(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


@dataclass(frozen=True)
class Cache:
    """The keys and values [B,N,width] of the N positions so far. An immutable value."""

    keys: Tensor
    values: Tensor

    @classmethod
    def empty(cls, batch: int, width: int, like: Tensor) -> "Cache":
        return cls(like.new_zeros(batch, 0, width), like.new_zeros(batch, 0, width))

    @property
    def length(self) -> int:
        return self.keys.shape[1]

    def extended(self, keys: Tensor, values: Tensor) -> "Cache":
        return Cache(torch.cat((self.keys, keys), 1), torch.cat((self.values, values), 1))

    def visible(self, queries: int) -> Tensor:
        """[queries,N]: the rows that each of the last positions may read."""
        return causal_mask(queries, self.length, self.keys.device)


torch.export.register_dataclass(Cache, serialized_type_name="seqconform.prisme.Cache")


def vector(numbers: Iterable[float | Tensor], like: Tensor) -> Tensor:
    """`like.new_tensor(numbers)`, where a number may be a tensor that a trace cannot read."""
    return torch.stack([like.new_zeros(()) + number for number in numbers])


def causal_mask(queries: int, keys: int, device: torch.device) -> Tensor:
    """[queries,keys], True where a key is visible. The queries are the last positions."""
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, visible: Tensor | None = None) -> Tensor:
    """Multi-head attention of q [...,n,width] over k and v [...,m,width]; `visible` is [n,m]."""
    if visible is not None and visible.numel() > _MOST_SCORES and len(visible) > 1:
        count = max(1, _MOST_SCORES // visible.shape[1])
        pairs = zip(q.split(count, -2), visible.split(count), strict=True)
        return torch.cat([attend(some, k, v, heads, seen) for some, seen in pairs], -2)
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(-2, -3) for x in (q, k, v))
    scores = widened(in_wide_range(q) @ in_wide_range(k).mT) * q.shape[-1] ** -0.5
    if visible is not None:
        scores = scores.masked_fill(~visible, -torch.inf)
    return (scores.softmax(-1).to(v.dtype) @ v).transpose(-2, -3).flatten(-2)
