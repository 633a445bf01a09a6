"""Faults of the gated delta rule that were written without sight of the checks."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap, wrap_when
from seqconform.spec.gdn.operations import PACKED_CONV, PACKED_SCAN, POOLED_SCAN, SCAN


@entry("gdn.scan.gradients")
def last_state_sends_no_gradient_to_the_decay() -> Operations:
    """The decay's gradient has the terms from the reads, but not that from the returned state."""

    def scan(c: Call) -> Scanned:
        return c.run()[0], c.run(log_decay=c.log_decay.detach())[1]

    return wrap_when(SCAN, lambda c: torch.is_grad_enabled() and c.log_decay.requires_grad, scan)


@entry("gdn.packed-scan.sizes", slow=True)
def search_for_the_sequence_halves_nine_times() -> Operations:
    """A token finds its sequence in nine halvings, so all after the 512th continue that one."""
    reach = 2**9

    def scan(c: Call) -> Scanned:
        offsets = c.offsets.clone()
        offsets[reach:] = c.length
        return c.run(offsets=offsets)

    return wrap_when(PACKED_SCAN, lambda c: len(c.state) > reach, scan)


@entry("gdn.pooled-scan.independent-calls")
def decode_keeps_its_states_resident() -> Operations:
    """A decode step on the last one's pool and slots misses what the caller wrote in between."""
    last: dict[str, Any] = {}

    def scan(c: Call) -> Scanned:
        slots, decoding = c.slots.tolist(), bool((c.offsets.diff() == 1).all())
        live = c.slots[c.slots >= 0]
        if decoding and last.get("pool") is c.pool and last["slots"] == slots:
            last["pool"][live] = last["states"]
        out, pool = c.run()
        last.clear()
        if decoding:
            last.update(pool=pool, slots=slots, states=pool[live])
        return out, pool

    return wrap(POOLED_SCAN, scan)


@entry("gdn.packed-conv.independent-calls")
def conv_plans_once_for_each_offsets_tensor() -> Operations:
    """The boundaries are cached by the identity of `offsets`, which a server refills in place."""
    plans: list[tuple[Tensor, int, Tensor]] = []

    def conv(c: Call) -> Scanned:
        for offsets, length, boundaries in plans:
            if offsets is c.offsets and length == c.length:
                return c.run(offsets=boundaries)
        results = c.run()
        plans[:] = [*plans[-3:], (c.offsets, c.length, c.offsets.clone())]
        return results

    return wrap(PACKED_CONV, conv)
