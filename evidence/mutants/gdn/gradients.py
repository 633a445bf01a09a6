"""Faults in the backward pass alone."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, as_contiguous, with_gradient, wrap, wrap_when
from seqconform.spec.gdn.operations import PACKED_SCAN, SCAN


@entry("gdn.scan.gradients")
def state_gradient_read_as_contiguous() -> Operations:
    """The backward pass ignores the strides of the last state's incoming gradient."""

    def misread(gradient: Tensor) -> Tensor:
        return gradient if 0 in gradient.stride() else as_contiguous(gradient)

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return out, with_gradient(state.contiguous(), misread)

    return wrap(SCAN, scan)


@entry("gdn.scan.gradients")
def step_gradient_misses_first_state() -> Operations:
    """In a one-token call, the last state's gradient does not reach the first state."""
    return wrap_when(
        SCAN, lambda c: c.length == 1, lambda c: (c.run()[0], c.run(state=c.state.detach())[1])
    )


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
def beta_gradient_lost_at_zero() -> Operations:
    """Beta's gradient is recovered by dividing the write by beta, and is 0 where beta is."""
    return wrap(SCAN, lambda c: c.run(beta=c.beta.where(c.beta > 0, c.beta.detach())))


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


@entry("gdn.packed-scan.gradients")
def packed_first_decay_gets_no_gradient() -> Operations:
    """The first log decay of a later sequence that has several chunks gets no gradient."""

    def scan(c: Call) -> Scanned:
        starts = c.offsets[1:-1][c.offsets.diff()[1:] > 64]
        return c.run(log_decay=with_gradient(c.log_decay, lambda x: x.index_fill(0, starts, 0)))

    return wrap(PACKED_SCAN, scan)


@entry("gdn.packed-scan.empty-gradients")
def packed_empty_state_gets_no_gradient() -> Operations:
    """An empty sequence has no chunk in the backward pass, so its state's gradient stays 0."""

    def scan(c: Call) -> Scanned:
        filled = (c.offsets.diff() > 0)[:, None, None, None]
        return c.run(state=c.state.where(filled, c.state.detach()))

    return wrap(PACKED_SCAN, scan)
