"""Faults in how packed sequences are told apart."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap, wrap_when
from seqconform.spec.gdn.operations import PACKED_SCAN


def sequence_lengths(c: Call) -> Tensor:
    """[N,1,1,1], to go with the states."""
    return c.offsets.diff()[:, None, None, None]


@entry("gdn.packed-scan.output", "gdn.packed-scan.boundaries")
def wrong_packed_offsets() -> Operations:
    """An offset is taken as a sequence's last token, so each keeps the next one's first."""
    return wrap(
        PACKED_SCAN, lambda c: c.run(offsets=(c.offsets + (c.offsets > 0)).clamp(max=c.length))
    )


@entry("gdn.packed-scan.final-state")
def packed_state_decays_through_padding() -> Operations:
    """Sequences are padded to the longest with their last log decay, which the states undergo."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        pads = (sequence_lengths(c).max() - sequence_lengths(c)) * (sequence_lengths(c) > 0)
        return out, state * (pads * c.log_decay[c.offsets[1:] - 1, :, None, None]).exp()

    return wrap(PACKED_SCAN, scan)


@entry("gdn.packed-scan.boundaries", "gdn.packed-scan.final-state")
def packed_tail_takes_neighbours_decay() -> Operations:
    """A tail one token short of a chunk of 64 also applies the next sequence's first decay."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        following = torch.cat([c.log_decay, 0 * c.log_decay[:1]])[c.offsets[1:], :, None, None]
        return out, state * (following * (sequence_lengths(c) % 64 == 63)).exp()

    return wrap(PACKED_SCAN, scan)


@entry("gdn.packed-scan.initial-state", "gdn.packed-scan.split")
def packed_steps_assumed_to_come_first() -> Operations:
    """One-token sequences are moved ahead of the longer ones, but their states are not."""

    def scan(c: Call) -> Scanned:
        filled = c.offsets.diff().nonzero()[:, 0]
        order = filled[(c.offsets.diff()[filled] > 1).argsort(stable=True)]
        return c.run(state=c.state.index_copy(0, order, c.state[filled]))

    return wrap(PACKED_SCAN, scan)


@entry("gdn.packed-scan.grouped-heads")
def packed_steps_group_heads_cyclically() -> Operations:
    """Where several sequences have one token each, value head g uses key head g % H."""

    def step(c: Call) -> Scanned:
        heads = torch.arange(c.v.shape[1]) % c.k.shape[1]
        return c.run(q=c.q[:, heads], k=c.k[:, heads])

    return wrap_when(PACKED_SCAN, lambda c: c.length > 1 and (sequence_lengths(c) == 1).all(), step)


@entry("gdn.packed-scan.empty")
def packed_steps_recognised_by_count() -> Operations:
    """T = N is taken to mean one token each, though some may be empty and others longer."""
    return wrap_when(
        PACKED_SCAN,
        lambda c: c.length == len(c.state),
        lambda c: c.run(offsets=torch.arange(c.length + 1)),
    )


@entry("gdn.packed-scan.empty")
def packed_empty_state_not_stored() -> Operations:
    """An empty sequence launches no block, so its last state stays zero."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return out, state * (sequence_lengths(c) > 0)

    return wrap(PACKED_SCAN, scan)


@entry("gdn.packed-scan.strong-decay", dtypes=("float32",))
def packed_decay_summed_over_all_sequences() -> Operations:
    """One float32 running sum spans the pack, so weak decays after many strong ones are lost."""

    def scan(c: Call) -> Scanned:
        total = c.log_decay.cumsum(0)
        return c.run(log_decay=total.diff(dim=0, prepend=0 * total[:1]))

    return wrap(PACKED_SCAN, scan)


@entry("gdn.packed-scan.large-beta")
def packed_chunked_path_clamps_beta() -> Operations:
    """Where a sequence is longer than 64 tokens, beta is clamped to 1."""
    return wrap_when(
        PACKED_SCAN,
        lambda c: sequence_lengths(c).max() > 64,
        lambda c: c.run(beta=c.beta.clamp(max=1)),
    )
