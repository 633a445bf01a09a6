"""Faults of Kimi Delta Attention that were written without sight of the checks."""

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap, wrap_when
from seqconform.spec.kda.operations import PACKED_SCAN, SCAN


@entry("kda.packed-scan.grouped-heads")
def group_shares_its_first_heads_decay() -> Operations:
    """Faded keys are made once for each key head, with the decay of its first value head."""

    def scan(c: Call) -> Scanned:
        group = c.v.shape[1] // c.k.shape[1]
        return c.run(log_decay=c.log_decay[:, ::group].repeat_interleave(group, 1))

    return wrap(PACKED_SCAN, scan)


@entry("kda.scan.gradients")
def backward_recomputes_from_the_first_state() -> Operations:
    """The backward pass recomputes each segment of 2,048 tokens from the call's first state."""
    segment = 2048

    def scan(c: Call) -> Scanned:
        def one_segment(part: Call) -> Scanned:
            with torch.no_grad():
                out, state = part.run()
            again, last = part.run(state=c.state.detach() + (part.state - part.state.detach()))
            return out + (again - again.detach()), state + (last - last.detach())

        return c.in_chunks(segment, one_segment)

    return wrap_when(SCAN, lambda c: torch.is_grad_enabled() and c.length > segment, scan)
