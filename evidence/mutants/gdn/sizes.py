"""Faults that need a wide or deep model: many channels, heads, layers or token ids."""

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap_when
from seqconform.spec.gdn.operations import SCAN


@entry("gdn.scan.scale")
def wrong_scale_at_k_128() -> Operations:
    """The kernel for K = 128 has the scale of the one for K = 64."""
    return wrap_when(SCAN, lambda c: c.k.shape[-1] == 128, lambda c: c.run(q=c.q.float() * 2**0.5))


@entry("gdn.scan.scale")
def step_scale_from_padded_width() -> Operations:
    """A one-token call pads a K above 64 to a power of two, and takes its scale from that."""

    def step(c: Call) -> Scanned:
        width = c.k.shape[-1]
        return c.run(q=c.q.float() * (width / 2 ** (width - 1).bit_length()) ** 0.5)

    return wrap_when(SCAN, lambda c: c.length == 1 and c.k.shape[-1] > 64, step)


@entry("gdn.scan.sizes")
def square_step_transposes_state() -> Operations:
    """The one-token kernel for K = V = 128 takes the state as [V,K], and returns it so."""

    def step(c: Call) -> Scanned:
        out, state = c.run(state=c.state.mT)
        return out, state.mT

    return wrap_when(SCAN, lambda c: c.length == 1 and c.state.shape[2:] == (128, 128), step)


@entry("gdn.scan.grouped-heads")
def group_found_by_shift() -> Operations:
    """From 16 value heads up, a shift finds the key head: wrong in groups of 3, 5, 6 or 7."""

    def scan(c: Call) -> Scanned:
        values, keys = c.v.shape[2], c.k.shape[2]
        heads = (torch.arange(values) >> ((values // keys).bit_length() - 1)) % keys
        return c.run(q=c.q[:, :, heads], k=c.k[:, :, heads])

    return wrap_when(SCAN, lambda c: c.v.shape[2] >= 16, scan)


@entry("gdn.scan.sizes")
def key_tiles_miss_three_widths() -> Operations:
    """At K = 96, 160 and 192, the last 32 key channels are never written."""
    return wrap_when(
        SCAN,
        lambda c: c.k.shape[-1] in (96, 160, 192),
        lambda c: c.run(k=torch.cat([c.k[..., :-32], 0 * c.k[..., -32:]], -1)),
    )


@entry("gdn.scan.sizes")
def wide_state_hand_over_loses_a_tile() -> Operations:
    """With K and V both above 128, the state's far corner is dropped between chunks of 64."""

    def scan(c: Call) -> Scanned:
        kept = torch.ones_like(c.state)
        kept[..., 128:, 128:] = 0
        return c.in_chunks(64, lambda p: p.run(state=p.state * (1 if p.state is c.state else kept)))

    return wrap_when(SCAN, lambda c: min(c.state.shape[2:]) > 128, scan)
