"""Calls that remember one another, or that change what they were given."""

from collections.abc import Callable, Hashable

from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, buffers, spoiling, wrap
from seqconform.spec.gdn.operations import PACKED_SCAN, SCAN


def _offsets_cached(key: Callable[[Call], Hashable]) -> Operations:
    """Use the previous call's offsets whenever `key` and the sizes are the same."""
    last: dict[Hashable, Tensor] = {}

    def scan(c: Call) -> Scanned:
        if (known := (key(c), c.length, len(c.state))) not in last:
            last.clear()
            last[known] = c.offsets.clone()
        return c.run(offsets=last[known])

    return wrap(PACKED_SCAN, scan)


@entry("gdn.scan.inputs-unchanged")
def step_overwrites_state() -> Operations:
    """A one-token call also leaves the new state in the caller's tensor."""
    return spoiling(SCAN, lambda c, results: c.length == 1 and c.state.copy_(results[1]))


@entry("gdn.scan.inputs-unchanged")
def decay_summed_in_place() -> Operations:
    """The chunked path, above 64 tokens, leaves running sums in the caller's log decays."""
    return spoiling(SCAN, lambda c, _: c.length > 64 and c.log_decay.cumsum_(1))


@entry("gdn.scan.independent-calls")
def step_state_buffer_reused() -> Operations:
    """A one-token call returns its state in a buffer that the next such call overwrites."""
    in_buffer = buffers()

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return out, in_buffer(state) if c.length == 1 else state

    return wrap(SCAN, scan)


@entry("gdn.packed-scan.inputs-unchanged")
def packed_offsets_left_as_lengths() -> Operations:
    """The lengths are computed in the caller's offsets."""
    return spoiling(PACKED_SCAN, lambda c, _: c.offsets[1:].copy_(c.offsets.diff()))


@entry("gdn.packed-scan.independent-calls")
def packed_plan_cached_by_sizes() -> Operations:
    """A call with the previous one's T and N is cut at the previous offsets."""
    return _offsets_cached(lambda c: None)


@entry("gdn.packed-scan.independent-calls")
def packed_plan_cached_by_pointer() -> Operations:
    """The cuts are remembered for the offsets' tensor, whatever it now holds."""
    return _offsets_cached(lambda c: c.offsets)  # tensors hash by identity
