"""Calls that remember one another, or that change what they were given."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from impls.catalog import Operations, entry
from impls.mutants.thretnet.tools import (
    RIGHT,
    offer,
    right,
)
from spec.thretnet.geometry import DECAYS


def _cached(offered: str) -> Operations:
    """Given the very tensors of the previous call, answer as then, whatever they now hold."""
    last: dict[tuple[Tensor, ...], Any] = {}

    def call(*given: Any) -> Any:
        key = tuple(each for each in given if isinstance(each, Tensor))  # hashed by identity
        if key not in last:
            last.clear()
            last[key] = right(offered)(*given)
        return last[key]

    return offer(offered, call)


def _buffered(offered: str) -> Operations:
    """Return the last result in the one buffer that is kept for its shape."""
    kept: dict[torch.Size, Tensor] = {}

    def reuse(x: Tensor) -> Tensor:
        return x if x.requires_grad else kept.setdefault(x.shape, x).copy_(x)

    def call(*given: Any) -> Any:
        results = right(offered)(*given)
        return (
            reuse(results) if isinstance(results, Tensor) else (*results[:-1], reuse(results[-1]))
        )

    return offer(offered, call)


def _overwriting(offered: str, spoil: Callable[..., object]) -> Operations:
    """Call `spoil(results, *arguments)` after each call that takes no gradient."""

    def call(*given: Any) -> Any:
        results = right(offered)(*given)
        if not torch.is_grad_enabled():
            spoil(results, *given)
        return results

    return offer(offered, call)


@entry("thretnet.regions.inputs-unchanged")
def regions_written_over_tokens() -> Operations:
    """The regions are left in the caller's tokens."""
    return _overwriting("regions", lambda out, config, tokens: tokens.copy_(out))


@entry("thretnet.shock.inputs-unchanged")
def shock_offset_added_in_place() -> Operations:
    """The offset is added to the caller's x."""
    return _overwriting("shock", lambda out, x, offset, scale: x.add_(offset))


@entry("thretnet.butterfly.inputs-unchanged")
def identity_added_and_removed() -> Operations:
    """The identity is added to the caller's deltas and taken off, which moves their last bits."""
    return _overwriting("butterfly", lambda out, x, d: d.add_(torch.eye(4)).sub_(torch.eye(4)))


@entry("thretnet.lift.inputs-unchanged")
def basis_added_to_lift_delta() -> Operations:
    """The basis is added to the caller's delta."""
    return _overwriting("lift", lambda out, x, d, norm: d.add_(d.new_tensor(RIGHT.lift_basis)))


@entry("thretnet.reduction.inputs-unchanged")
def reduction_in_place() -> Operations:
    """The result is left at the start of the caller's x."""
    return _overwriting("reduction", lambda out, x, delta: x[..., :256].copy_(out))


@entry("thretnet.class-phase.inputs-unchanged")
def positions_negated_in_place() -> Operations:
    """The caller's positions are multiplied by the direction."""
    return _overwriting("class_phase", lambda out, x, at, *rest: at.mul_(rest[-1]))


@entry("thretnet.decayed-sum.inputs-unchanged")
def sum_written_over_values() -> Operations:
    """The sums are left in the caller's values."""
    return _overwriting("decayed_sum", lambda out, q, k, v: v.copy_(out))


@entry("thretnet.parallel.inputs-unchanged")
def keys_decayed_in_place() -> Operations:
    """The caller's keys are left multiplied by their decay."""
    return _overwriting(
        "parallel_retention", lambda out, q, k, v: k.mul_(RIGHT.decay_mask(k)[:, -1, :, None])
    )


@entry("thretnet.recurrent.inputs-unchanged")
def count_updated_in_place() -> Operations:
    """The caller's count is advanced."""
    return _overwriting("recurrent_retention", lambda out, *given: given[-1].copy_(out[-1]))


@entry("thretnet.frozen.inputs-unchanged")
def frozen_state_decayed_in_place() -> Operations:
    """A read leaves the finished bank one step more faded."""
    return _overwriting(
        "frozen_read", lambda out, q, state: state.mul_(state.new_tensor(DECAYS)[:, None, None])
    )


@entry("thretnet.head-norm.inputs-unchanged")
def head_norm_in_place() -> Operations:
    """The caller's reads are normalised in place."""
    return _overwriting("head_norm", lambda out, read: read.copy_(out))


@entry("thretnet.selection.inputs-unchanged")
def invisible_reads_zeroed_in_place() -> Operations:
    """The caller's invisible reads are set to zero."""
    return _overwriting(
        "select_banks", lambda out, reads, seen, *rest: reads.mul_(seen[..., None, None])
    )


@entry("thretnet.cell.inputs-unchanged")
def residual_added_in_place() -> Operations:
    """The cell's output is left in the caller's stream."""
    return _overwriting("cell", lambda out, *given: given[4].copy_(out[0]))


@entry("thretnet.model.inputs-unchanged")
def shock_folded_into_callers_weights() -> Operations:
    """Building the model adds 1 to a shock's scale in the caller's weights."""
    return _overwriting(
        "model", lambda model, config, w: w["layers.5.mlp_in.finalization.scale"].add_(1)
    )


@entry("thretnet.regions.independent-calls")
def regions_buffer_reused() -> Operations:
    """`regions` returns a result in a buffer that a later call overwrites."""
    return _buffered("regions")


@entry("thretnet.shock.independent-calls")
def shock_cached_by_pointer() -> Operations:
    """`shock` remembers its result for the tensors of the previous call."""
    return _cached("shock")


@entry("thretnet.butterfly.independent-calls")
def butterfly_buffer_reused() -> Operations:
    """`butterfly` returns a result in a buffer that a later call overwrites."""
    return _buffered("butterfly")


@entry("thretnet.lift.independent-calls")
def lift_cached_by_pointer() -> Operations:
    """`lift` remembers its result for the tensors of the previous call."""
    return _cached("lift")


@entry("thretnet.reduction.independent-calls")
def reduction_buffer_reused() -> Operations:
    """`reduction` returns a result in a buffer that a later call overwrites."""
    return _buffered("reduction")


@entry("thretnet.class-phase.independent-calls")
def class_phase_cached_by_pointer() -> Operations:
    """`class_phase` remembers its result for the tensors of the previous call."""
    return _cached("class_phase")


@entry("thretnet.decayed-sum.independent-calls")
def decayed_sum_buffer_reused() -> Operations:
    """`decayed_sum` returns a result in a buffer that a later call overwrites."""
    return _buffered("decayed_sum")


@entry("thretnet.parallel.independent-calls")
def parallel_retention_cached_by_pointer() -> Operations:
    """`parallel_retention` remembers its result for the tensors of the previous call."""
    return _cached("parallel_retention")


@entry("thretnet.recurrent.independent-calls")
def recurrent_retention_buffer_reused() -> Operations:
    """`recurrent_retention` returns a result in a buffer that a later call overwrites."""
    return _buffered("recurrent_retention")


@entry("thretnet.frozen.independent-calls")
def frozen_read_cached_by_pointer() -> Operations:
    """`frozen_read` remembers its result for the tensors of the previous call."""
    return _cached("frozen_read")


@entry("thretnet.head-norm.independent-calls")
def head_norm_buffer_reused() -> Operations:
    """`head_norm` returns a result in a buffer that a later call overwrites."""
    return _buffered("head_norm")


@entry("thretnet.selection.independent-calls")
def select_banks_cached_by_pointer() -> Operations:
    """`select_banks` remembers its result for the tensors of the previous call."""
    return _cached("select_banks")


@entry("thretnet.cell.independent-calls")
def cell_buffer_reused() -> Operations:
    """`cell` returns a result in a buffer that a later call overwrites."""
    return _buffered("cell")


@entry("thretnet.butterfly.independent-calls")
def butterfly_fold_goes_stale() -> Operations:
    """The folded matrix is kept for a delta tensor, and misses later changes to it."""
    folded = functools.lru_cache(1)(lambda delta: RIGHT.butterfly(torch.eye(256), delta))
    return offer("butterfly", lambda x, delta: x @ folded(delta))
