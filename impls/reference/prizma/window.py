"""Sliding-window attention, over the whole score matrix or in bands.

q [B,H,T,D]   k, v [B,H,P+T,D], where the first P rows precede the first query
`absent` [B] counts the first of those P rows that hold no token, in a row that has had too few.
Results are float32 or float64.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.reference.prizma.precision import in_full_precision


def _visible(queries: int, past: int, window: int, device: torch.device) -> Tensor:
    """[queries, past + queries]: true where a key is within a query's reach."""
    keys = torch.arange(past + queries, device=device)
    age = keys[past:, None] - keys
    return (age >= 0) & (age < window)


@in_full_precision
def full_window(
    q: Tensor, k: Tensor, v: Tensor, /, window: int, absent: Tensor | None = None
) -> Tensor:
    """One masked attention call, quadratic in T."""
    length = q.shape[2]
    mask = _visible(length, k.shape[2] - length, window, q.device)
    if absent is not None:
        mask = mask & (torch.arange(k.shape[2], device=q.device) >= absent[:, None, None, None])
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


@in_full_precision
def banded_window(
    q: Tensor, k: Tensor, v: Tensor, /, window: int, absent: Tensor | None = None
) -> Tensor:
    """Blocks of queries, each against the keys it can reach: linear in T."""
    batch, heads, length, _ = q.shape
    past = min(window, k.shape[2]) - 1
    size = min(window, length)
    # Every block gets `past` earlier keys: the first is padded on the left, the last on the right.
    missing, surplus = past - (k.shape[2] - length), -length % size

    def spans(x: Tensor) -> Tensor:  # [B·H, blocks, past + size, D]
        padded = F.pad(x.flatten(0, 1), (0, 0, missing, surplus))
        return padded.unfold(1, past + size, size).mT

    blocks = F.pad(q.flatten(0, 1), (0, 0, 0, surplus)).unflatten(1, (-1, size))
    first = missing if absent is None else missing + absent.repeat_interleave(heads)[:, None]
    real = torch.arange(past + length + surplus, device=q.device)[None] >= first
    mask = _visible(size, past, window, q.device) & real.unfold(1, past + size, size)[:, :, None]
    out = F.scaled_dot_product_attention(blocks, spans(k), spans(v), attn_mask=mask)
    return out.flatten(1, 2)[:, :length].unflatten(0, (batch, heads))
