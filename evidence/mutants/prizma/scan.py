"""Faults in the delta rule itself, and in the conventions around it."""

from typing import Any

import torch
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap
from seqconform.impls.reference.prizma import Kernels
from seqconform.spec.prizma.operations import DELTA_SCAN


def late_read(c: Call) -> Scanned:
    out, state = c.run(q=c.q.roll(1, dims=2))
    return torch.cat([out[:, :, 1:], c.q[:, :, -1:] @ state.mT], dim=2), state


@entry("prizma.delta-scan.read-before-write", "prizma.delta-scan.output")
def read_after_write() -> Operations:
    """Each token reads the memory after its own write, as DeltaNet does."""
    return wrap(DELTA_SCAN, late_read)


@entry("prizma.delta-scan.read-before-write")
def read_after_decay() -> Operations:
    """Each token reads the memory after its own decay."""
    return wrap(DELTA_SCAN, lambda c: c.run(q=c.q * c.alpha[..., None]))


@entry("prizma.delta-scan.free-energy")
def erase_before_decay() -> Operations:
    """The prediction that is erased comes from the memory before its decay."""
    return wrap(
        DELTA_SCAN,
        lambda c: Kernels().decoupled_scan(
            c.q, c.k, c.v, c.beta, c.beta / c.alpha, c.alpha, c.state
        ),
    )


@entry("prizma.delta-scan.free-energy")
def write_is_decayed() -> Operations:
    """The decay is applied after the write, so it shrinks the new value too."""
    return wrap(DELTA_SCAN, lambda c: c.run(v=c.v * c.alpha[..., None]))


@entry("prizma.delta-scan.output")
def queries_scaled() -> Operations:
    """Queries are scaled by K^−0.5, as in attention."""
    return wrap(DELTA_SCAN, lambda c: c.run(q=c.q * c.q.shape[-1] ** -0.5))


@entry("prizma.delta-scan.output")
def keys_renormalised() -> Operations:
    """Keys are brought to unit length inside the scan, which only shorter keys reveal."""
    return wrap(DELTA_SCAN, lambda c: c.run(k=F.normalize(c.k, dim=-1)))


@entry("prizma.delta-scan.free-energy", "prizma.delta-scan.output")
def write_gate_slightly_low() -> Operations:
    """The write gate is 0.1% too small."""
    return wrap(DELTA_SCAN, lambda c: c.run(beta=c.beta * 0.999))


@entry("prizma.delta-scan.overwrite")
def write_gate_capped_again() -> Operations:
    """The scan clamps the write gate to the default cap of 0.99."""
    return wrap(DELTA_SCAN, lambda c: c.run(beta=c.beta.clamp(max=0.99)))


@entry("prizma.delta-scan.output")
def decay_kept_below_one() -> Operations:
    """The decay is clamped to 1 − 1e-5, so that a memory that should last fades."""
    return wrap(DELTA_SCAN, lambda c: c.run(alpha=c.alpha.clamp(max=1 - 1e-5)))


@entry("prizma.delta-scan.output")
def slow_decay_dropped() -> Operations:
    """A call whose decays all exceed 0.999 takes the path without decay."""
    return wrap(DELTA_SCAN, lambda c: c.run(alpha=None if c.alpha.min() > 0.999 else c.alpha))


@entry("prizma.delta-scan.overwrite")
def ungated_path_only_adds() -> Operations:
    """The path for a decay of exactly 1 also skips the erasing."""

    def scan(c: Call) -> Scanned:
        return Kernels().additive_scan(**c.arguments) if (c.alpha == 1).all() else c.run()

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.output")
def closed_gate_skips_decay() -> Operations:
    """A token whose write gate is exactly 0 is skipped, and its decay with it."""
    return wrap(DELTA_SCAN, lambda c: c.run(alpha=c.alpha.where(c.beta != 0, 1.0)))


@entry("prizma.delta-scan.output")
def faint_writes_skipped() -> Operations:
    """Writes whose gate is below 1e-3 are left out to save work."""
    return wrap(DELTA_SCAN, lambda c: c.run(beta=c.beta * (c.beta >= 1e-3)))


@entry("prizma.delta-scan.split")
def initial_state_ignored() -> Operations:
    """Calls of more than one token start from an empty memory."""
    return wrap(DELTA_SCAN, lambda c: c.run(state=c.state * (c.length == 1)))


@entry("prizma.delta-scan.output")
def square_state_transposed() -> Operations:
    """The state's layout is guessed from its shape, and is taken as [K,V] when K equals V."""

    def scan(c: Call) -> Scanned:
        if c.k.shape[-1] != c.v.shape[-1]:
            return c.run()
        out, state = c.run(state=c.state.mT)
        return out, state.mT

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.rows")
def first_rows_state_for_all() -> Operations:
    """Every row of the batch starts from the first row's state."""
    return wrap(DELTA_SCAN, lambda c: c.run(state=c.state[:1].expand_as(c.state)))


@entry("prizma.delta-scan.rows")
def decay_indexed_head_first() -> Operations:
    """The decay is indexed as [H,B,T], which is the same for one row or one head."""
    return wrap(DELTA_SCAN, lambda c: c.run(alpha=c.alpha.transpose(0, 1).reshape_as(c.alpha)))


def values_in_storage_order(c: Call) -> Any:
    stored = c.v.permute(sorted(range(c.v.ndim), key=c.v.stride, reverse=True))
    return c.run(v=stored.reshape(c.v.shape))


@entry("prizma.delta-scan.output")
def large_values_saturate() -> Operations:
    """Values are clamped to ±100 as a guard against overflow."""
    return wrap(DELTA_SCAN, lambda c: c.run(v=c.v.clamp(-100, 100)))


@entry("prizma.delta-scan.output")
def tiny_values_flushed() -> Operations:
    """Values below 1e-6 are treated as zeros."""
    return wrap(DELTA_SCAN, lambda c: c.run(v=F.hardshrink(c.v, 1e-6)))


@entry("prizma.delta-scan.causal", "prizma.delta-scan.rows")
def values_quantised_per_call() -> Operations:
    """Values are stored as 12-bit integers on one scale, set by all rows and all tokens."""

    def scan(c: Call) -> Scanned:
        step = c.v.abs().max().clamp(min=1e-30) / 2047
        return c.run(v=c.v + ((c.v / step).round() * step - c.v).detach())

    return wrap(DELTA_SCAN, scan)
