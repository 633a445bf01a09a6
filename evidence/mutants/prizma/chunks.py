"""Faults of chunked scans: within a chunk, at its edges and in the final state."""

import torch
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, rounded, wrap
from seqconform.impls.reference.prizma import Kernels
from seqconform.impls.reference.prizma.scan import survival
from seqconform.spec.prizma.operations import DELTA_SCAN


def read_from_the_end(c: Call) -> Scanned:
    state = c.run()[1]
    return c.q @ state.mT, state


def narrow_state(c: Call) -> Scanned:
    out, state = c.run()
    return out, rounded(state)


@entry("prizma.delta-scan.causal")
def chunk_reads_updated_state() -> Operations:
    """Each chunk of 16 tokens reads the memory that its own writes have already reached."""
    return wrap(DELTA_SCAN, lambda c: c.in_chunks(16, read_from_the_end))


@entry("prizma.delta-scan.output")
def inverse_series_truncated() -> Operations:
    """A chunk's triangular system is solved by 16 Neumann terms: too few for parallel keys."""

    def chunk(c: Call) -> Scanned:
        left, beta = survival(c.alpha)[..., 1:, :], c.beta[..., None]
        overlaps = (beta * (c.k @ c.k.mT) * left[..., 1:]).tril(-1)
        updates = first = beta * (c.v - left[..., :1] * (c.k @ c.state.mT))
        for _ in range(15):
            updates = first - overlaps @ updates
        return Kernels().additive_scan(c.q, c.k, updates, torch.ones_like(c.beta), c.alpha, c.state)

    return wrap(DELTA_SCAN, lambda c: c.in_chunks(32, chunk))


@entry("prizma.delta-scan.output")
def decay_underflows_in_chunk() -> Operations:
    """A chunk's running decay is clamped at 1e-12, so strong decay stops late in the chunk."""

    def chunk(c: Call) -> Scanned:
        return c.run(alpha=c.alpha.where(c.alpha.cumprod(-1) > 1e-12, 1.0))

    return wrap(DELTA_SCAN, lambda c: c.in_chunks(64, chunk))


@entry("prizma.delta-scan.output")
def chunk_edge_skips_decay() -> Operations:
    """The first token of each later chunk of 128 does not decay the memory."""

    def scan(c: Call) -> Scanned:
        position = torch.arange(c.length)
        return c.run(alpha=c.alpha.masked_fill((position % 128 == 0) & (position > 0), 1.0))

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.final-state")
def final_state_misses_last_write() -> Operations:
    """No read needs the last token's write, so the returned state lacks it."""
    return wrap(DELTA_SCAN, lambda c: c.run(beta=F.pad(c.beta[..., :-1], (0, 1))))


@entry("prizma.delta-scan.final-state")
def padding_decays_state() -> Operations:
    """The tokens that pad a later chunk of 64 repeat the last decay; the reads are right."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        padding = -c.length % 64 if c.length > 64 else 0
        return out, state * c.alpha[..., -1, None, None] ** padding

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.final-state")
def full_last_chunk_not_stored() -> Operations:
    """When the length is a multiple of 128, the returned state is one chunk old."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        if c.length % 128 == 0:
            state = c.cut(0, -128).run()[1] if c.length > 128 else c.state.clone()
        return out, state

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.final-state")
def lone_last_token_dropped() -> Operations:
    """A last chunk of a single token, after chunks of 64, is read but never written."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return out, c.cut(0, -1).run()[1] if c.length > 1 and c.length % 64 == 1 else state

    return wrap(DELTA_SCAN, scan)
