"""Faults in the backward pass that need a large input."""

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap, wrap_when
from seqconform.spec.gdn.operations import SCAN


@entry("gdn.scan.gradients")
def key_gradient_sums_four_heads() -> Operations:
    """A key's gradient is summed over at most four of the value heads that share it."""

    def scan(c: Call) -> Scanned:
        group = c.v.shape[2] // c.k.shape[2]
        q, k = (x.repeat_interleave(group, 2) for x in (c.q, c.k))
        summed = torch.arange(k.shape[2], device=k.device) % group < 4
        return c.run(q=q, k=k.where(summed[:, None], k.detach()))

    return wrap(SCAN, scan)


@entry("gdn.scan.gradients")
def decay_gradient_from_one_value_tile() -> Operations:
    """The log decay's gradient comes from the first 128 value channels alone."""

    def scan(c: Call) -> Scanned:
        first = c.run(v=c.v[..., :128], state=c.state[..., :128])
        rest = c.run(v=c.v[..., 128:], state=c.state[..., 128:], log_decay=c.log_decay.detach())
        return torch.cat([first[0], rest[0]], -1), torch.cat([first[1], rest[1]], -1)

    return wrap_when(SCAN, lambda c: c.v.shape[-1] > 128, scan)


@entry("gdn.scan.gradients", slow=True)
def state_gradient_stops_at_segments() -> Operations:
    """The backward pass recomputes segments of 2,048 tokens, and passes no gradient between."""

    def scan(c: Call) -> Scanned:
        return c.in_chunks(
            2048, lambda p: p.run() if p.state is c.state else p.run(state=p.state.detach())
        )

    return wrap(SCAN, scan)
