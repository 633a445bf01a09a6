"""Calls that remember one another, or that change what they were given."""

import functools
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.tools import Call, buffers, spoiling, wrap
from seqconform.impls.reference.thretnet.retention import DECAYS
from seqconform.spec.operation import Operation
from seqconform.spec.thretnet.operations import (
    BUTTERFLY,
    CELL,
    CLASS_PHASE,
    DECAYED_SUM,
    FROZEN_READ,
    HEAD_NORM,
    LIFT,
    MODEL,
    PARALLEL_RETENTION,
    RECURRENT_RETENTION,
    REDUCTION,
    REGIONS,
    SELECT_BANKS,
    SHOCK,
)


def _cached(operation: Operation) -> Operations:
    """Given the very tensors of the previous call, answer as then, whatever they now hold."""
    last: dict[tuple[Tensor, ...], Any] = {}

    def answer(c: Call) -> Any:
        key = tuple(x for x in c.arguments.values() if isinstance(x, Tensor))  # hashed by identity
        if key not in last:
            last.clear()
            last[key] = c.run()
        return last[key]

    return wrap(operation, answer)


def _buffered(operation: Operation) -> Operations:
    """Return the last result in the one buffer that is kept for its shape."""
    reuse = buffers()

    def answer(c: Call) -> Any:
        out = c.run()
        return reuse(out) if isinstance(out, Tensor) else (*out[:-1], reuse(out[-1]))

    return wrap(operation, answer)


@entry("thretnet.regions.inputs-unchanged")
def regions_written_over_tokens() -> Operations:
    """The regions are left in the caller's tokens."""
    return spoiling(REGIONS, lambda c, out: c.tokens.copy_(out))


@entry("thretnet.shock.inputs-unchanged")
def shock_offset_added_in_place() -> Operations:
    """The offset is added to the caller's x."""
    return spoiling(SHOCK, lambda c, _: c.x.add_(c.offset))


@entry("thretnet.butterfly.inputs-unchanged")
def identity_added_and_removed() -> Operations:
    """The identity is added to the caller's deltas and taken off, which moves their last bits."""
    return spoiling(BUTTERFLY, lambda c, _: c.delta.add_(torch.eye(4)).sub_(torch.eye(4)))


@entry("thretnet.lift.inputs-unchanged")
def basis_added_to_lift_delta() -> Operations:
    """The basis is added to the caller's delta."""
    return spoiling(LIFT, lambda c, _: c.delta.add_(c.delta.new_tensor(RIGHT.lift_basis)))


@entry("thretnet.reduction.inputs-unchanged")
def reduction_in_place() -> Operations:
    """The result is left at the start of the caller's x."""
    return spoiling(REDUCTION, lambda c, out: c.x[..., :256].copy_(out))


@entry("thretnet.class-phase.inputs-unchanged")
def positions_negated_in_place() -> Operations:
    """The caller's positions are multiplied by the direction."""
    return spoiling(CLASS_PHASE, lambda c, _: c.positions.mul_(c.direction))


@entry("thretnet.decayed-sum.inputs-unchanged")
def sum_written_over_values() -> Operations:
    """The sums are left in the caller's values."""
    return spoiling(DECAYED_SUM, lambda c, out: c.v.copy_(out))


@entry("thretnet.parallel.inputs-unchanged")
def keys_decayed_in_place() -> Operations:
    """The caller's keys are left multiplied by their decay."""
    return spoiling(
        PARALLEL_RETENTION, lambda c, _: c.k.mul_(RIGHT.decay_mask(c.k)[:, -1, :, None])
    )


@entry("thretnet.recurrent.inputs-unchanged")
def count_updated_in_place() -> Operations:
    """The caller's count is advanced."""
    return spoiling(RECURRENT_RETENTION, lambda c, out: c.count.copy_(out[-1]))


@entry("thretnet.frozen.inputs-unchanged")
def frozen_state_decayed_in_place() -> Operations:
    """A read leaves the finished bank one step more faded."""
    return spoiling(
        FROZEN_READ, lambda c, _: c.state.mul_(c.state.new_tensor(DECAYS)[:, None, None])
    )


@entry("thretnet.head-norm.inputs-unchanged")
def head_norm_in_place() -> Operations:
    """The caller's reads are normalised in place."""
    return spoiling(HEAD_NORM, lambda c, out: c.read.copy_(out))


@entry("thretnet.selection.inputs-unchanged")
def invisible_reads_zeroed_in_place() -> Operations:
    """The caller's invisible reads are set to zero."""
    return spoiling(SELECT_BANKS, lambda c, _: c.reads.mul_(c.visible[..., None, None]))


@entry("thretnet.cell.inputs-unchanged")
def residual_added_in_place() -> Operations:
    """The cell's output is left in the caller's stream."""
    return spoiling(CELL, lambda c, out: c.x.copy_(out[0]))


@entry("thretnet.model.inputs-unchanged")
def shock_folded_into_callers_weights() -> Operations:
    """Building the model adds 1 to a shock's scale in the caller's weights."""
    return spoiling(MODEL, lambda c, _: c.weights["layers.5.mlp_in.finalization.scale"].add_(1))


@entry("thretnet.regions.independent-calls")
def regions_buffer_reused() -> Operations:
    """`regions` returns a result in a buffer that a later call overwrites."""
    return _buffered(REGIONS)


@entry("thretnet.shock.independent-calls")
def shock_cached_by_pointer() -> Operations:
    """`shock` remembers its result for the tensors of the previous call."""
    return _cached(SHOCK)


@entry("thretnet.butterfly.independent-calls")
def butterfly_buffer_reused() -> Operations:
    """`butterfly` returns a result in a buffer that a later call overwrites."""
    return _buffered(BUTTERFLY)


@entry("thretnet.lift.independent-calls")
def lift_cached_by_pointer() -> Operations:
    """`lift` remembers its result for the tensors of the previous call."""
    return _cached(LIFT)


@entry("thretnet.reduction.independent-calls")
def reduction_buffer_reused() -> Operations:
    """`reduction` returns a result in a buffer that a later call overwrites."""
    return _buffered(REDUCTION)


@entry("thretnet.class-phase.independent-calls")
def class_phase_cached_by_pointer() -> Operations:
    """`class_phase` remembers its result for the tensors of the previous call."""
    return _cached(CLASS_PHASE)


@entry("thretnet.decayed-sum.independent-calls")
def decayed_sum_buffer_reused() -> Operations:
    """`decayed_sum` returns a result in a buffer that a later call overwrites."""
    return _buffered(DECAYED_SUM)


@entry("thretnet.parallel.independent-calls")
def parallel_retention_cached_by_pointer() -> Operations:
    """`parallel_retention` remembers its result for the tensors of the previous call."""
    return _cached(PARALLEL_RETENTION)


@entry("thretnet.recurrent.independent-calls")
def recurrent_retention_buffer_reused() -> Operations:
    """`recurrent_retention` returns a result in a buffer that a later call overwrites."""
    return _buffered(RECURRENT_RETENTION)


@entry("thretnet.frozen.independent-calls")
def frozen_read_cached_by_pointer() -> Operations:
    """`frozen_read` remembers its result for the tensors of the previous call."""
    return _cached(FROZEN_READ)


@entry("thretnet.head-norm.independent-calls")
def head_norm_buffer_reused() -> Operations:
    """`head_norm` returns a result in a buffer that a later call overwrites."""
    return _buffered(HEAD_NORM)


@entry("thretnet.selection.independent-calls")
def select_banks_cached_by_pointer() -> Operations:
    """`select_banks` remembers its result for the tensors of the previous call."""
    return _cached(SELECT_BANKS)


@entry("thretnet.cell.independent-calls")
def cell_buffer_reused() -> Operations:
    """`cell` returns a result in a buffer that a later call overwrites."""
    return _buffered(CELL)


@entry("thretnet.butterfly.independent-calls")
def butterfly_fold_goes_stale() -> Operations:
    """The folded matrix is kept for a delta tensor, and misses later changes to it."""
    folded = functools.lru_cache(1)(lambda delta: RIGHT.butterfly(torch.eye(256), delta))
    return wrap(BUTTERFLY, lambda c: c.x @ folded(c.delta))
