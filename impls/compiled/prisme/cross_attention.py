"""The editor's attention over the bank, in memory that is linear in the row's length."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from seqconform.impls.reference.prisme import editor
from seqconform.impls.reference.prisme.layers import Cache

# Both count scores per head and member.
MOST_KEPT = 2**20
# A piece's mask is then over 32 MiB, which glibc returns to the system when it is freed. Smaller
# ones fragment its heap, and the process grows quadratically although its tensors do not.
PIECE = 2**24


class CrossAttention(editor.CrossAttention):
    """`visible` [T] or [B,T] counts the rows that each position may read: a mask is quadratic."""

    def forward(self, x: Tensor, bank: Cache, visible: Tensor) -> Tensor:
        return self.o_proj(bank.by_row(lambda q: self.read(q, bank, visible), self.q_proj(x)))

    def read(self, q: Tensor, bank: Cache, visible: Tensor) -> Tensor:
        size = PIECE // bank.length + 1
        # A trace would hold one piece for each stretch of the row, and fit no other length.
        if torch.compiler.is_compiling() or q.shape[1] * bank.length <= MOST_KEPT:
            return _read(q, bank.keys, bank.values, self.heads, visible)
        # The scores are not kept for the backward pass, which computes them again piece by piece.
        reads = [
            checkpoint(_read, some, bank.keys, bank.values, self.heads, counts, use_reentrant=False)
            for some, counts in zip(q.split(size, 1), visible.split(size, -1), strict=True)
        ]
        return torch.cat(reads, 1)


def _read(q: Tensor, keys: Tensor, values: Tensor, heads: int, counts: Tensor) -> Tensor:
    """q is [B,T,members,w]. The reference's `attend` would hold every head's scores."""
    rows = torch.arange(keys.shape[1], device=q.device)
    mask = rows < counts.repeat_interleave(q.shape[2], -1)[..., None]
    mask = mask[:, None] if counts.ndim == 2 else mask  # the heads share it
    by_head = (
        x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q.flatten(1, 2), keys, values)
    )
    queries, keys, values = by_head
    read = F.scaled_dot_product_attention(queries, keys, values, attn_mask=mask)
    return read.transpose(1, 2).reshape_as(q)
