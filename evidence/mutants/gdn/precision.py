"""Values that pass through a narrower number format than the run's."""

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.gdn.chunks import CHUNK, scan_one_chunk
from evidence.mutants.tools import Call, Scanned, rounded, wrap
from seqconform.spec.gdn.operations import PACKED_SCAN, SCAN


@entry("gdn.scan.strong-decay", dtypes=("bfloat16", "float16"))
def running_decay_in_16_bits() -> Operations:
    """A chunk's running log decay has v's dtype, so weak decays after strong ones are lost."""

    def chunk(c: Call) -> Scanned:
        return scan_one_chunk(c, summed=lambda x: x.double().cumsum(-1).to(c.v.dtype).double())

    return wrap(SCAN, lambda c: c.in_chunks(CHUNK, chunk))


@entry("gdn.packed-scan.sizes", dtypes=("float16", "bfloat16"), slow=True)
def packed_offsets_cast_with_values() -> Operations:
    """Offsets pass through v's dtype, which moves those above 2,048, or 256 in bfloat16."""

    def scan(c: Call) -> Scanned:
        moved = rounded(c.offsets[:-1].float(), c.v.dtype).long().clamp(max=c.length)
        return c.run(offsets=torch.cat([moved, c.offsets[-1:]]))

    return wrap(PACKED_SCAN, scan)


@entry("gdn.scan.long-memory", dtypes=("bfloat16", "float16"))
def step_keeps_state_in_16_bits() -> Operations:
    """A one-token call rounds its state to v's dtype, so faint decays never add up in decoding."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return out, rounded(state, c.v.dtype) if c.length == 1 else state

    return wrap(SCAN, scan)
