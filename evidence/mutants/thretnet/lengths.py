"""Faults that need a long sequence or a large batch."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet.shared import Advanced
from evidence.mutants.tools import Call, mutate, wrap
from seqconform.impls.reference.thretnet import Bank, Kernels, ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.cell import Layer, Span
from seqconform.impls.reference.thretnet.rows import Rows
from seqconform.spec.thretnet.geometry import HEADS, RMS_EPSILON
from seqconform.spec.thretnet.operations import (
    CLASS_PHASE,
    FROZEN_READ,
    HEAD_NORM,
    PARALLEL_RETENTION,
)


@entry("thretnet.model.sizes", slow=True)
def step_stores_whole_groups_of_64_rows() -> Operations:
    """Past 64 rows `step` runs in groups of 64, and does not store the banks of a partial group."""

    def step(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        logits, after = ThRetNetLM.step(model, tokens, state)
        if len(tokens) <= 64:
            return logits, after
        stored = len(tokens) - len(tokens) % 64

        def merged(new: Bank, old: Bank) -> Bank:
            parts = zip(new, old, strict=True)
            return Bank(*(torch.cat([a[:, :stored], b[:, stored:]], 1) for a, b in parts))

        banks = {name: merged(bank, state.banks[name]) for name, bank in after.banks.items()}
        return logits, after._replace(banks=banks)

    return mutate(ThRetNetLM, step=step)


@entry("thretnet.parallel.sizes", slow=True)
def decay_table_of_2048_ages() -> Operations:
    """Decays come from a table of 2,048 ages, and older tokens count as wholly forgotten."""

    def fade(kernels: Kernels, age: Tensor, like: Tensor) -> Tensor:
        return Kernels.fade(kernels, age.masked_fill(age >= 2048, -1), like)

    return mutate(Kernels, PARALLEL_RETENTION, fade=fade)


@entry("thretnet.frozen.sizes")
def frozen_bank_index_in_uint8() -> Operations:
    """The index of a row and head is one byte, so rows from 32 on read an earlier row's bank."""

    def answer(c: Call) -> Tensor:
        return c.run(state=c.state[torch.arange(len(c.state)) % (256 // HEADS)])

    return wrap(FROZEN_READ, answer)


@entry("thretnet.model.sizes", slow=True)
def decay_factored_with_a_clamped_exponent() -> Operations:
    """γ^(t−j) is exp(a_j − a_t) with a capped at 80, so head 0 stops decaying at token 2,520."""

    def parallel_retention(self: Kernels, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        wide = torch.promote_types(q.dtype, torch.float32)
        q, k, v = (x.to(wide) for x in (q, k, v))
        time = torch.arange(q.shape[2], device=q.device)
        rates = -torch.tensor(self.decays, dtype=torch.float64, device=q.device).log()
        growth = (rates[:, None] * time).clamp(max=80).exp().to(wide)
        reads = []
        for start in range(0, len(time), 64):
            end = start + 64
            mask = (growth[:, None, :end] / growth[:, start:end, None]).tril(start)
            scores = self.scores(q[:, :, start:end], k[:, :, :end], self.normalised(mask))
            reads.append(scores @ v[:, :, :end] / self.score_mass(scores))
        return torch.cat(reads, 2)

    return mutate(Kernels, parallel_retention=parallel_retention)


@entry("thretnet.model.sizes", slow=True)
def bank_keeps_a_regions_last_640_tokens() -> Operations:
    """A finished bank leaves out tokens older than 640, where only the fast heads have faded."""

    def parallel_bank(self: Kernels, k: Tensor, v: Tensor, *, valid: Tensor) -> Bank:
        age = valid.sum(1, keepdim=True) - 1 - torch.arange(k.shape[2], device=k.device)
        return Kernels.parallel_bank(self, k * (age < 640)[:, None, :, None], v, valid=valid)

    return mutate(Kernels, parallel_bank=parallel_bank)


@entry("thretnet.model.sizes", slow=True)
def decode_microbatches_read_the_first_ones_banks() -> Operations:
    """A step runs 24 rows at a time, and every such group reads the first one's frozen banks."""

    def frozen_read(self: Kernels, q: Tensor, state: Tensor) -> Tensor:
        if q.shape[2] == 1:
            state = state[torch.arange(len(state), device=state.device) % 24]
        return Kernels.frozen_read(self, q, state)

    return mutate(Kernels, frozen_read=frozen_read)


@entry("thretnet.head-norm.sizes")
def head_norm_missing_barrier() -> Operations:
    """About one norm in 450,000 reads its sum of squares before the second warp has added to it.

    https://github.com/warpfront/hipfire/pull/575
    """
    generator = torch.Generator().manual_seed(0)

    def answer(c: Call) -> Tensor:
        out = c.run()
        draws = torch.rand(*out.shape[:-1], 1, generator=generator, dtype=torch.float64)
        early = draws.to(out.device) < 1 / 450_000
        if not early.any():
            return out
        read = c.read.to(out.dtype)
        partial = read[..., :32].square().sum(-1, keepdim=True) / read.shape[-1]
        return torch.where(early, read * torch.rsqrt(partial + RMS_EPSILON), out)

    return wrap(HEAD_NORM, answer)


@entry("thretnet.model.sizes", slow=True)
def eor_scan_carries_one_block() -> Operations:
    """EORs are counted in blocks of 256, and each block adds only the total of the one before."""

    def regions(self: Rows, tokens: Tensor, before: Tensor) -> Tensor:
        right = Rows.regions(self, tokens, before)
        if tokens.shape[1] <= 512:
            return right
        blocks = tokens.split(256, 1)
        carries = [before, *(before + (each == self.config.eor).sum(1) for each in blocks[:-1])]
        pairs = zip(blocks, carries, strict=True)
        found = torch.cat([Rows.regions(self, block, carry) for block, carry in pairs], 1)
        return found.cummax(1).values  # a row never returns to an earlier region

    return mutate(Rows, regions=regions)


@entry("thretnet.model.generate")
def wide_step_shares_clock_per_tile() -> Operations:
    """A step of more than 16 rows loads one clock per tile of 4 rows, though theirs may differ."""

    def positions(self: Rows, regions: Tensor, clock: Tensor) -> Tensor:
        if regions.shape[1] == 1 and len(clock) > 16:
            clock = clock[::4].repeat_interleave(4)[: len(clock)]
        return Rows.positions(self, regions, clock)

    return mutate(Rows, positions=positions)


@entry("thretnet.model.sizes", slow=True)
def chunked_piece_takes_bank_as_raw_sum() -> Operations:
    """A piece of 48 tokens or more in one region takes the normalised bank for the plain sum."""

    def active_read(
        self: Layer, form: str, q: Tensor, k: Tensor, v: Tensor, span: Span, bank: Bank
    ) -> tuple[Tensor, Bank]:
        if form == "recurrent" and q.shape[2] >= 48:
            shrunk = bank.state / bank.count.clamp(min=1).sqrt()[..., None, None]
            bank = self.kernels.hold(bank, Bank(shrunk, bank.count), span.valid[:, 0])
        return Layer.active_read(self, form, q, k, v, span, bank)

    return mutate(Layer, active_read=active_read)


@entry("thretnet.frozen.sizes")
def frozen_read_program_id_is_ten_bits() -> Operations:
    """Row and head share a 10-bit index, so rows from 128 on read the banks of earlier rows."""
    return wrap(FROZEN_READ, lambda c: c.run(state=c.state[torch.arange(len(c.state)) % 128]))


@entry("thretnet.class-phase.gradient")
def backward_phase_table_ends_at_4096() -> Operations:
    """The table for direction −1 holds 4,096 positions, and later ones wrap around to its start."""
    return wrap(
        CLASS_PHASE,
        lambda c: c.run(positions=c.positions % 4096 if c.direction < 0 else c.positions),
    )
