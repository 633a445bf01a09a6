"""Sliding-window attention, over the whole score matrix or in bands.

q [B,H,T,D]   k, v [B,H,P+T,D], where the first P rows precede the first query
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
def full_window(q: Tensor, k: Tensor, v: Tensor, /, window: int) -> Tensor:
    """One masked attention call, quadratic in T."""
    length = q.shape[2]
    mask = _visible(length, k.shape[2] - length, window, q.device)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


@in_full_precision
def banded_window(q: Tensor, k: Tensor, v: Tensor, /, window: int) -> Tensor:
    """Blocks of queries, each against the keys it can reach: linear in T."""
    batch, heads, length, _ = q.shape
    past = min(window, k.shape[2]) - 1
    size = min(window, length)
    # Every block gets `past` earlier keys: the first is padded on the left, the last on the right.
    absent, surplus = past - (k.shape[2] - length), -length % size

    def spans(x: Tensor) -> Tensor:  # [B·H, blocks, past + size, D]
        padded = F.pad(x.flatten(0, 1), (0, 0, absent, surplus))
        return padded.unfold(1, past + size, size).mT

    blocks = F.pad(q.flatten(0, 1), (0, 0, 0, surplus)).unflatten(1, (-1, size))
    real = torch.arange(past + length + surplus, device=q.device) >= absent
    mask = _visible(size, past, window, q.device) & real.unfold(0, past + size, size)[:, None]
    out = F.scaled_dot_product_attention(blocks, spans(k), spans(v), attn_mask=mask[None])
    return out.flatten(1, 2)[:, :length].unflatten(0, (batch, heads))
