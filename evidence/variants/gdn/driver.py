"""Makes both operations from a function that takes the memory through one chunk of tokens."""

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations

Scanned = tuple[Tensor, Tensor]
# (q, k [B,G,C,K], v [B,G,C,V], log_decay, beta [B,G,C,1], state [B,G,K,V]), all in float32
Chunk = Callable[..., Scanned]  # in `kda`, log_decay is [B,G,C,K]

_STEEPEST = -1000  # it clears the memory as −inf does, and a running sum can take it


def with_packed(scan: Callable[..., Any], concatenate: Callable[..., Any]) -> Operations:
    """`scan`, and a packed scan that calls it for each sequence. For NumPy as well as torch."""

    def packed_scan(*inputs: Any) -> Any:
        *tokens, state, offsets = inputs
        reads, states = [], []
        for (start, end), last in zip(pairwise(offsets.tolist()), state[:, None], strict=True):
            if start < end:
                out, last = scan(*(x[None, start:end] for x in tokens), last)
                reads.append(out[0])
            states.append(last)
        return concatenate(reads), concatenate(states)

    return {"gdn.scan": scan, "gdn.packed_scan": packed_scan}


def in_chunks(chunk: Chunk, size: int, *, stores: bool = False) -> Operations:
    """If `chunk` `stores` intermediates, it gets the dtype of v as its first argument."""

    def scan(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> Scanned:
        q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
        g = g.clamp(min=_STEEPEST).reshape(*beta.shape, -1)
        tokens = (x.float().transpose(1, 2) for x in (q, k, v, g, beta[..., None]))
        scan_chunk = functools.partial(chunk, v.dtype) if stores else chunk
        reads = []
        for inputs in zip(*(x.split(size, 2) for x in tokens), strict=True):
            read, state = scan_chunk(*inputs, state)
            reads.append(read.transpose(1, 2))
        return torch.cat(reads, 1).to(v.dtype), state

    return with_packed(scan, torch.cat)
