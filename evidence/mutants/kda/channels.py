"""Faults in giving each key channel its own decay."""

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap, wrap_when
from seqconform.spec.kda.operations import PACKED_SCAN, SCAN


@entry("kda.scan.output")
def decays_averaged() -> Operations:
    """All channels of a head take the mean of their log decays."""
    return wrap(SCAN, lambda c: c.run(log_decay=c.log_decay.mean(3, True).expand_as(c.log_decay)))


@entry("kda.scan.output")
def square_state_fades_along_values() -> Operations:
    """Where K equals V, the decays are broadcast along the wrong axis of the state."""

    def token(c: Call) -> Scanned:
        faded = c.state * c.log_decay[:, 0, :, None].exp()
        return c.run(state=faded, log_decay=torch.zeros_like(c.log_decay))

    return wrap_when(SCAN, lambda c: c.k.shape[3] == c.v.shape[3], lambda c: c.in_chunks(1, token))


@entry("kda.packed-scan.sizes")
def decays_wrap_at_128_channels() -> Operations:
    """A tile holds 128 decays, and further channels take those again."""
    return wrap(
        PACKED_SCAN, lambda c: c.run(log_decay=c.log_decay[..., torch.arange(c.k.shape[2]) % 128])
    )
