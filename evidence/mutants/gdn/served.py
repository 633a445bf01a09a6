"""Faults of fused gates, pools and convolutions. Several re-create public bug reports."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.gdn.chunks import CHUNK, scan_one_chunk
from evidence.mutants.gdn.every_operation import log_decay_in
from evidence.mutants.tools import Call, Scanned, rounded, wrap, wrap_when
from evidence.variants.gdn.anchored import anchored_chunk
from evidence.variants.gdn.driver import in_chunks
from evidence.variants.narrow_products import SIXTEEN_BITS
from seqconform.impls import reference
from seqconform.spec.gdn.operations import (
    CONV,
    FUSED_SCAN,
    NORMED_PACKED_SCAN,
    PACKED_CONV,
    PACKED_SCAN,
    POOLED_SCAN,
    SCAN,
)


@entry("gdn.normed-packed-scan.output")
def prefill_ignores_norm_flag() -> Operations:
    """The packed kernel ignores its flag for normalising q and k."""
    return {NORMED_PACKED_SCAN.name: reference.OPERATIONS[PACKED_SCAN.name]}


@entry("gdn.fused-scan.single-step", dtypes=SIXTEEN_BITS)
def sigmoid_in_16_bits() -> Operations:
    """sigmoid(b) is rounded to the activations' type."""
    return wrap(FUSED_SCAN, lambda c: c.run(b=c.b.sigmoid().float().logit(1e-30)))


@entry("gdn.pooled-scan.single-step", dtypes=SIXTEEN_BITS)
def bias_added_in_16_bits() -> Operations:
    """a + dt_bias is rounded to the activations' type."""
    return wrap(
        POOLED_SCAN, lambda c: c.run(a=(c.a + c.dt_bias).to(c.a.dtype), dt_bias=0 * c.dt_bias)
    )


@entry("gdn.scan.single-step", dtypes=SIXTEEN_BITS)
def beta_in_16_bits() -> Operations:
    """Beta is cast to the activations' type."""
    return wrap(SCAN, lambda c: c.run(beta=rounded(c.beta, c.v.dtype)))


@entry("gdn.scan.overflow")
def chunks_sum_an_overflowed_gate() -> Operations:
    """An overflowed gate gives inf minus inf in a chunk's running sum."""
    return wrap(SCAN, lambda c: c.in_chunks(CHUNK, scan_one_chunk))


@entry("gdn.fused-scan.overflow")
def softplus_without_threshold() -> Operations:
    """The softplus is log(1 + exp(x)) throughout, so a slow head forgets all at x = 89."""
    return wrap(
        FUSED_SCAN,
        lambda c: c.run(a=c.a.float().masked_fill((c.a + c.dt_bias).exp().isinf(), 1e30)),
    )


@entry("gdn.fused-scan.overflow")
def sigmoid_as_a_quotient() -> Operations:
    """The sigmoid is exp(b) / (1 + exp(b)), which is inf / inf for a large b."""
    return wrap(FUSED_SCAN, lambda c: c.run(b=c.b + 0 * c.b.float().exp()))


@entry("gdn.fused-scan.overflow")
def overflowed_gate_taken_as_none() -> Operations:
    """A log decay that is not finite is replaced by 0, so the memory stays."""
    return wrap(FUSED_SCAN, lambda c: c.run(a=c.a.masked_fill(log_decay_in(c).isinf(), -6e4)))


@entry("gdn.scan.exactly-causal")
def exponents_anchored_on_a_later_row() -> Operations:
    """Exponents are taken from the middle of 16 rows, so a later gate rounds earlier reads."""

    def chunk(dtype: torch.dtype, *inputs: Tensor) -> Scanned:
        return anchored_chunk(lambda sums: sums[:, :, sums.shape[2] // 2, None], dtype, *inputs)

    return {SCAN.name: in_chunks(chunk, 16, stores=True)[SCAN.name]}


@entry("gdn.pooled-scan.padding")
def padding_writes_last_slot() -> Operations:
    """A slot of −1 counts from the end, which only shows in a slot that no sequence has."""

    def scan(c: Call) -> Scanned:
        slots, last = c.slots.clone(), len(c.pool) - 1
        if last not in slots:
            slots[(slots < 0).nonzero()[:1]] = last
        return c.run(slots=slots)

    return wrap(POOLED_SCAN, scan)


@entry("gdn.pooled-scan.padding")
def first_padding_row_ends_the_batch() -> Operations:
    """Padding is taken to come last, so live sequences after it are skipped."""
    return wrap(
        POOLED_SCAN, lambda c: c.run(slots=c.slots.masked_fill((c.slots < 0).cumsum(0) > 0, -1))
    )


@entry("gdn.pooled-scan.output")
def slot_0_taken_for_padding() -> Operations:
    """A sequence is live only if its slot is above 0."""
    return wrap(POOLED_SCAN, lambda c: c.run(slots=c.slots.masked_fill(c.slots == 0, -1)))


@entry("gdn.pooled-scan.slots")
def pool_updated_by_adding_differences() -> Operations:
    """A tensor of changes is added to the whole pool, which turns an idle slot's −0.0 into 0.0."""

    def scan(c: Call) -> Scanned:
        out, pool = c.run()
        return out, pool + 0.0

    return wrap(POOLED_SCAN, scan)


@entry("gdn.pooled-scan.slots")
def slots_in_16_bits() -> Operations:
    """Slots are held in 16 bits without a sign, so those from 65,536 on wrap round."""

    def scan(c: Call) -> Scanned:
        return c.run(slots=torch.where(c.slots < 2**16, c.slots, c.slots - 2**16))

    return wrap_when(POOLED_SCAN, lambda c: len(c.pool) > 2**16, scan)


@entry("gdn.packed-conv.gradients")
def packed_weight_gradient_crosses_boundaries() -> Operations:
    """The weights' gradient takes the previous sequence's last inputs for a sequence's history."""

    def conv(c: Call) -> Scanned:
        out, history = c.run(weight=c.weight.detach())
        fixed = {"x": c.x.detach(), "bias": c.bias.detach(), "history": c.history[:1].detach()}
        as_one, _ = c.run(**fixed, offsets=c.offsets[[0, -1]])
        return out + (as_one - as_one.detach()), history

    return wrap(PACKED_CONV, conv)


@entry("gdn.packed-conv.output")
def packed_conv_crosses_boundaries() -> Operations:
    """A sequence's first outputs see the previous sequence's last inputs."""
    return wrap(
        PACKED_CONV,
        lambda c: (c.run(history=c.history[:1], offsets=c.offsets[[0, -1]])[0], c.run()[1]),
    )


@entry("gdn.conv.history")
def long_history_read_from_its_start() -> Operations:
    """Of a history of W inputs, it reads the oldest W − 1."""

    def conv(c: Call) -> Scanned:
        return c.run(history=c.history[..., : c.weight.shape[1] - 1])[0], c.run()[1]

    return wrap(CONV, conv)


@entry("gdn.conv.history")
def history_holds_outputs() -> Operations:
    """The history that it returns has passed through the SiLU."""

    def conv(c: Call) -> Scanned:
        out, history = c.run()
        return out, F.silu(history)

    return wrap(CONV, conv)
