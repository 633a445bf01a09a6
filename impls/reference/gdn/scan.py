"""The operations of `gdn`, over any implementation of `prizma.delta_scan`.

The memory is the same. Prizma keeps it transposed, and reads before it writes, so a token's read
here is what the next token reads there, given this token's query.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from seqconform import Operation
from seqconform.impls.reference.layers import widened
from seqconform.spec.gdn.operations import PACKED_SCAN, SCAN
from seqconform.spec.operation import bind_sizes

Scanned = tuple[Tensor, Tensor]  # the reads and the last state


def _checked_sizes(operation: Operation, *inputs: Tensor) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for value, tensor in zip(operation.inputs, inputs, strict=True):
        sizes = bind_sizes(value, tuple(tensor.shape), sizes)
    if sizes["H"] == 0 or sizes["G"] % sizes["H"]:
        raise ValueError(f"v's {sizes['G']} heads must be a multiple of k's {sizes['H']}")
    return sizes


def _checked_lengths(offsets: Tensor, tokens: int) -> list[int]:
    if offsets.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"offsets must be int64 or int32, not {offsets.dtype}")
    edges = offsets.tolist()
    if edges[0] != 0 or edges[-1] != tokens:
        raise ValueError(f"offsets must run from 0 to T={tokens}, not {edges[0]} to {edges[-1]}")
    for start, end in pairwise(edges):
        if end < start:
            raise ValueError(f"offsets must never fall, but {end} follows {start}")
    return [end - start for start, end in pairwise(edges)]


class GatedDelta:
    """The reads have v's dtype. A 16-bit memory is widened, and stays so."""

    def __init__(self, delta_scan: Callable[..., Scanned]) -> None:
        self.delta_scan = delta_scan

    def scan(
        self, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor
    ) -> Scanned:
        sizes = _checked_sizes(SCAN, q, k, v, log_decay, beta, state)
        if sizes["T"] == 0:
            return v.clone(), widened(state).clone()
        group, scale, later = sizes["G"] // sizes["H"], sizes["K"] ** -0.5, sizes["T"] - 1
        # The last query wraps round to the first token, whose read is dropped. Tensors are split
        # because the gradient of a slice would be filled out with zeros to the whole size.
        queries, last_query = widened(q).split([later, 1], 1)
        q = torch.cat([last_query, queries], 1).mul_(scale)
        q, k = (x.transpose(1, 2).repeat_interleave(group, 1) for x in (q, widened(k)))
        reads, last = self.delta_scan(
            q, k, v.transpose(1, 2), beta.mT, widened(log_decay).exp().mT, widened(state).mT
        )
        _, reads = reads.transpose(1, 2).split([1, later], 1)
        last_query = (last_query * scale).repeat_interleave(group, 2)  # [B,1,G,K]
        last_read = (last[:, None] * last_query[..., None, :]).sum(-1)  # autocast narrows a matmul
        return torch.cat([reads, last_read.to(v.dtype)], 1), last.mT

    def packed_scan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        log_decay: Tensor,
        beta: Tensor,
        state: Tensor,
        offsets: Tensor,
    ) -> Scanned:
        """Sequences of one length make a batch. T tokens have at most √(2T) + 1 lengths."""
        sizes = _checked_sizes(PACKED_SCAN, q, k, v, log_decay, beta, state, offsets)
        lengths = _checked_lengths(offsets, sizes["T"])
        inputs = [*(x.split(lengths) for x in (q, k, v, log_decay, beta)), state.unbind()]
        by_length = defaultdict(list)
        for n, length in enumerate(lengths):
            by_length[length].append(n)
        results: dict[int, Scanned] = {}
        for batch in by_length.values():
            out, last = self.scan(*(torch.stack([x[n] for n in batch]) for x in inputs))
            results.update(zip(batch, zip(out, last, strict=True), strict=True))
        reads, states = zip(*(results[n] for n in range(len(lengths))), strict=True)
        return torch.cat(reads), torch.stack(states)
