"""Turns a kernel for a batch into one for a pack, and that into one for a pool."""

from collections import defaultdict

import torch
from torch import Tensor

from seqconform.impls.reference.gdn.arguments import Kernel, Results, check_slots, checked_lengths


def packed(batched: Kernel) -> Kernel:
    """`batched` takes tensors [B,T,...] and last a state [B,...]. The result takes offsets too."""

    def call(*arguments: Tensor) -> Results:
        *per_token, state, offsets = arguments
        lengths = checked_lengths(offsets, len(per_token[0]))
        inputs = [*(x.split(lengths) for x in per_token), state.unbind()]
        # Sequences of one length make a batch. T tokens have at most √(2T) + 1 lengths.
        by_length = defaultdict(list)
        for n, length in enumerate(lengths):
            by_length[length].append(n)
        results: dict[int, Results] = {}
        for batch in by_length.values():
            out, last = batched(*(torch.stack([x[n] for n in batch]) for x in inputs))
            results.update(zip(batch, zip(out, last, strict=True), strict=True))
        outs, states = zip(*(results[n] for n in range(len(lengths))), strict=True)
        return torch.cat(outs), torch.stack(states)

    return call


def pooled(packed_scan: Kernel) -> Kernel:
    """The pool is updated in place, and returned."""

    def call(*arguments: Tensor) -> Results:
        *per_token, pool, slots, offsets = arguments
        check_slots(slots, len(pool))
        live = slots >= 0
        states = pool.new_zeros(len(slots), *pool.shape[1:])  # padding starts from nothing
        states[live] = pool[slots[live]]
        out, states = packed_scan(*per_token, states, offsets)
        pool[slots[live]] = states[live].to(pool.dtype)
        return out, pool

    return call
