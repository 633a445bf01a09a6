"""The building blocks of both the backbone and the workspace."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqconform.impls.packing import Packing, Start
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

    @property
    def start(self) -> Start:
        """Where the next tokens lie."""
        return self.length

    def extended(self, keys: Tensor, values: Tensor) -> "Cache":
        return Cache(torch.cat((self.keys, keys), 1), torch.cat((self.values, values), 1))

    def visible(self, queries: int) -> Tensor:
        """[queries,N]: the rows that each of the last positions may read."""
        return causal_mask(queries, self.length, self.keys.device)

    def by_row(self, attention: Callable[[Tensor], Tensor], q: Tensor) -> Tensor:
        """`attention(q)`, which needs each query in the same row of the batch as its keys."""
        return attention(q)

    def cut(self, length: int) -> "Cache":
        """The first `length` positions, as a plain cache."""
        if self.length <= length:
            return Cache(self.keys, self.values)
        return Cache(self.keys[:, :length], self.values[:, :length])


@dataclass(frozen=True)
class PackedCache(Cache):
    """A cache during a packed call. Each row's positions come first, and then unused ones."""

    packing: Packing

    @property
    def start(self) -> Start:
        return self.packing.positions

    def extended(self, keys: Tensor, values: Tensor) -> Cache:
        return PackedCache(
            self._with(self.keys, keys), self._with(self.values, values), self.packing
        )

    def _with(self, old: Tensor, packed: Tensor) -> Tensor:
        packing, new = self.packing, self.packing.unpack(packed)
        if packing.level:
            return torch.cat((old, new), 1)
        longer = F.pad(old, (0, 0, 0, new.shape[1]))
        # An unused position gets a weight of 0, which would not hide a value that is not finite.
        unused = torch.arange(longer.shape[1], device=old.device) >= packing.starts[:, None]
        longer = longer.masked_fill_(unused[..., None], 0)
        return longer.scatter_(1, packing.grid[..., None].expand_as(new), new.to(old.dtype))

    def visible(self, queries: int) -> Tensor:
        return self.for_each_row(super().visible(queries))

    def for_each_row(self, visible: Tensor) -> Tensor:
        """A mask [T,N] for the longest row, moved back for the others: [B,1,T,N].

        Level rows share it. In any row, no real token sees the pads, which come after it.
        """
        if self.packing.level:
            return visible
        queries, keys = visible.shape
        behind = keys - queries - self.packing.starts
        columns = (torch.arange(keys, device=behind.device) + behind[:, None]).clamp(max=keys)
        return F.pad(visible, (0, 1))[:, columns].transpose(0, 1)[:, None]

    def by_row(self, attention: Callable[[Tensor], Tensor], q: Tensor) -> Tensor:
        return self.packing.pack(attention(self.packing.unpack(q)))


torch.export.register_dataclass(Cache, serialized_type_name="seqconform.prisme.Cache")


def vector(numbers: Iterable[float | Tensor], like: Tensor) -> Tensor:
    """`like.new_tensor(numbers)`, where a number may be a tensor that a trace cannot read."""
    return torch.stack([like.new_zeros(()) + number for number in numbers])


def causal_mask(queries: int, keys: int, device: torch.device) -> Tensor:
    """[queries,keys], True where a key is visible. The queries are the last positions."""
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, visible: Tensor | None = None) -> Tensor:
    """Multi-head attention of q [...,n,width] over k and v [...,m,width].

    `visible` is [n,m], or [B,1,n,m] if each row has its own.
    """
    if visible is not None and visible.numel() > _MOST_SCORES and visible.shape[-2] > 1:
        count = max(1, _MOST_SCORES * visible.shape[-2] // visible.numel())
        pairs = zip(q.split(count, -2), visible.split(count, -2), strict=True)
        reads = []
        for some, seen in pairs:
            end = int(seen.flatten(0, -2).amax(0).cumsum(0).argmax()) + 1  # past the last seen key
            reads.append(attend(some, k[..., :end, :], v[..., :end, :], heads, seen[..., :end]))
        return torch.cat(reads, -2)
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(-2, -3) for x in (q, k, v))
    scores = widened(in_wide_range(q) @ in_wide_range(k).mT) * q.shape[-1] ** -0.5
    if visible is not None:
        scores = scores.masked_fill(~visible, -torch.inf)
    return (scores.softmax(-1).to(v.dtype) @ v).transpose(-2, -3).flatten(-2)
