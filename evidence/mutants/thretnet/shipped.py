"""Faults that are right on toy inputs, and show only at real sizes or in real use."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, with_gradient, wrap
from seqconform.impls.reference.thretnet.cell import Banks, Layer, Span, by_head
from seqconform.impls.reference.thretnet.kernels import Kernels
from seqconform.impls.reference.thretnet.model import ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.retention import Bank
from seqconform.impls.reference.thretnet.rows import Rows
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import CLASS_NORM_FLOOR
from seqconform.spec.thretnet.operations import BUTTERFLY, CLASS_PHASE, FROZEN_READ


@entry("thretnet.model.sizes", slow=True)
def class_norm_is_per_block_of_512() -> Operations:
    """With more than 512 classes, each block of 512 coefficients gets unit length on its own."""

    def class_coefficients(self: Kernels, x: Tensor, classifier: Tensor) -> Tensor:
        blocks = Kernels.class_coefficients(self, x, classifier).split(512, -1)
        if len(blocks) == 1:
            return blocks[0]
        return torch.cat([F.normalize(each, dim=-1, eps=CLASS_NORM_FLOOR) for each in blocks], -1)

    return mutate(Kernels, class_coefficients=class_coefficients)


@entry("thretnet.model.sizes")
def eor_id_passed_as_short() -> Operations:
    """The EOR id is kept in a signed 16-bit field, so one above 32,767 never matches a token."""

    def __init__(self: ThRetNetLM, config: ThRetNetConfig) -> None:
        narrowed = config.model_copy(update={"eor": ctypes.c_int16(config.eor).value})
        ThRetNetLM.__init__(self, narrowed)

    return mutate(ThRetNetLM, __init__=__init__)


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


@entry("thretnet.serving.requests")
def recycled_state_keeps_finalization_bank() -> Operations:
    """After 24 requests, new states are recycled, and their bank F is not cleared."""

    def init_state(self: ThRetNetLM, batch: int) -> ThRetNetState:
        state = ThRetNetLM.init_state(self, batch)
        vars(self)["requests"] = vars(self).get("requests", 0) + 1
        if vars(self)["requests"] <= 24 or "released" not in vars(self):
            return state
        released = vars(self)["released"]
        rows = torch.arange(batch) % released.count.shape[1]
        stale = Bank(*(part[:, rows] for part in released))
        return state._replace(banks={**state.banks, "F": stale})

    def advance(self: ThRetNetLM, *arguments: Any) -> tuple[Tensor, ThRetNetState]:
        logits, state = ThRetNetLM.advance(self, *arguments)
        vars(self)["released"] = Bank(*(part.detach() for part in state.banks["F"]))
        return logits, state

    return mutate(ThRetNetLM, init_state=init_state, advance=advance)


@entry("thretnet.serving.prefixes", slow=True)
def resumed_conversation_forgets_eors() -> Operations:
    """A prompt that continues the last one of 40 tokens or more resumes without its EOR count."""

    def extend(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Any:
        self.check_state(state)
        if torch.is_grad_enabled() or tokens.shape[-1] < 40 or state.clock.any():
            return ThRetNetLM.extend(self, tokens, state)
        versions = [0 if each.is_inference() else each._version for each in self.parameters()]
        seen_with, seen, first, saved = vars(self).get("last", (None, tokens, None, None))
        length = seen.shape[1]
        longer = length < tokens.shape[1] and torch.equal(tokens[:, :length], seen)
        if longer and seen_with == versions:
            resumed = saved._replace(eors=state.eors)
            rest, state = ThRetNetLM.extend(self, tokens[:, length:], resumed)
            logits = torch.cat([first, rest], 1)
        else:
            logits, state = ThRetNetLM.extend(self, tokens, state)
        vars(self)["last"] = (versions, tokens.clone(), logits.clone(), state)
        return logits, state

    return mutate(ThRetNetLM, extend=extend)


@entry("thretnet.model.gradient", slow=True)
def recomputed_finalization_forgets_detach() -> Operations:
    """A finalization of over 128 tokens is recomputed in the backward pass, with R attached."""

    def memory(self: Layer, branch: str, form: str, u: Tensor, span: Span, banks: Banks) -> Any:
        vars(self)["recomputed"] = u.shape[1] > 128
        return Layer.memory(self, branch, form, u, span, banks)

    def frozen_state(self: Layer, branch: str, bank: str, banks: Banks) -> Tensor:
        if vars(self)["recomputed"]:
            return banks[bank].state
        return Layer.frozen_state(self, branch, bank, banks)

    return mutate(Layer, memory=memory, frozen_state=frozen_state)


@entry("thretnet.model.gradient", slow=True)
def stage_folded_into_lift_is_frozen() -> Operations:
    """With lift_norm="at_init" the value writer's last stage is folded in, and gets no gradient."""

    def values(self: Layer, branch: str, u: Tensor) -> Tensor:
        if self.lift_norm != "at_init":
            return Layer.values(self, branch, u)
        writer = self.write[branch]
        delta = torch.cat([writer.value[:-1], writer.value[-1:].detach()])
        mixed = self.kernels.butterfly(u, delta)
        return by_head(self.kernels.lift(mixed, writer.lift, self.lift_norm))

    return mutate(Layer, values=values)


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


@entry("thretnet.butterfly.gradient", slow=True)
def butterfly_gradient_loses_racing_tile() -> Operations:
    """Above 2,048 tokens, about one tile of 32 in 50 loses its share of the deltas' gradient."""
    generator = torch.Generator().manual_seed(0)

    def butterfly(c: Call) -> Tensor:
        tokens = c.x.shape[0] * c.x.shape[1]
        if tokens <= 2048 or not (torch.is_grad_enabled() and c.delta.requires_grad):
            return c.run()
        tiles = torch.rand(-(-tokens // 32), generator=generator) < 0.02
        lost = tiles.repeat_interleave(32)[:tokens].view(c.x.shape[:2]).to(c.x.device)
        out = c.run()
        if not lost.any():
            return out
        share = with_gradient(c.run(x=c.x.detach()[lost][None])[0], torch.neg)
        return out.index_put((lost,), share - share.detach(), accumulate=True)

    return wrap(BUTTERFLY, butterfly)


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
