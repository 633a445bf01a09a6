"""Faults that need a long sequence or a large batch."""

import itertools

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.gdn.packed import sequence_lengths
from evidence.mutants.tools import Call, Scanned, wrap, wrap_when
from seqconform.spec.gdn.operations import PACKED_SCAN, SCAN


@entry("gdn.packed-scan.sizes")
def packed_state_index_in_one_byte() -> Operations:
    """A sequence's number is kept in a byte, so those from 256 on start from another's state."""
    return wrap(PACKED_SCAN, lambda c: c.run(state=c.state[torch.arange(len(c.state)) % 256]))


@entry("gdn.packed-scan.sizes", slow=True)
def packed_chunk_table_lacks_room_for_tails() -> Operations:
    """The table of chunks has T/64 + 32 rows, so with many tails the last sequences read zeros."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        lengths = c.offsets.diff()
        listed = ((lengths + 63) // 64).cumsum(0) <= c.length // 64 + 32
        return out * listed.repeat_interleave(lengths)[:, None, None], state

    return wrap_when(PACKED_SCAN, lambda c: sequence_lengths(c).max() > 64, scan)


@entry("gdn.scan.long-memory")
def second_half_warms_up_from_zero() -> Operations:
    """From 4,096 tokens, the halves run in parallel. The second recalls only 1,024 tokens."""

    def scan(c: Call) -> Scanned:
        half = c.length // 2
        late, state = c.cut(half - 1024, c.length).run(state=0 * c.state)
        return torch.cat([c.cut(0, half).run()[0], late[:, 1024:]], 1), state

    return wrap_when(SCAN, lambda c: c.length >= 4096, scan)


@entry("gdn.scan.sizes")
def step_grid_of_1024_memories() -> Operations:
    """A one-token call stores 1,024 memories. Where B·G is more, the rest stay as they were."""

    def step(c: Call) -> Scanned:
        out, state = c.run()
        stored = torch.cat([state.flatten(0, 1)[:1024], c.state.flatten(0, 1)[1024:]])
        return out, stored.view_as(state)

    return wrap_when(SCAN, lambda c: c.length == 1, step)


@entry("gdn.scan.sizes")
def race_spoils_a_rare_read() -> Operations:
    """Of calls with 65,536 results or more, every third has one read stale: a missing barrier."""
    calls = itertools.count(1)

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        if out.numel() >= 2**16 and next(calls) % 3 == 0:
            out = out.clone()
            out[-1, c.length // 2, -1] = 0
        return out, state

    return wrap(SCAN, scan)
