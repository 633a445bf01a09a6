"""Faults in the backward pass alone."""

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.gdn.chunks import CHUNK, chunked
from evidence.mutants.tools import Call, Scanned, with_gradient, wrap, wrap_when
from seqconform.spec.gdn.operations import PACKED_SCAN, SCAN


@entry("gdn.scan.gradients")
def step_gradient_misses_first_state() -> Operations:
    """In a one-token call, the last state's gradient does not reach the first state."""
    return wrap_when(
        SCAN, lambda c: c.length == 1, lambda c: (c.run()[0], c.run(state=c.state.detach())[1])
    )


@entry("gdn.scan.gradients")
def beta_gradient_lost_at_zero() -> Operations:
    """Beta's gradient is recovered by dividing the write by beta, and is 0 where beta is."""
    return wrap(SCAN, lambda c: c.run(beta=c.beta.where(c.beta > 0, c.beta.detach())))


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


@entry("gdn.scan.gradients")
def masked_overflow_reaches_backward() -> Operations:
    """Overflowed decays are masked by selection, which leaves NaN in the gradient alone."""
    return chunked(faded=lambda gaps: gaps.exp().tril())


@entry("gdn.scan.gradients")
def tail_decay_gradient_misses_state() -> Operations:
    """In a tail after whole chunks, the last state sends no gradient to the log decays."""

    def scan(c: Call) -> Scanned:
        whole = c.length // CHUNK * CHUNK
        if not whole or not c.log_decay.requires_grad:
            return c.run()
        cut_off = torch.cat([c.log_decay[:, :whole], c.log_decay[:, whole:].detach()], 1)
        return c.run()[0], c.run(log_decay=cut_off)[1]

    return wrap(SCAN, scan)
