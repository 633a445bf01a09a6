"""Faults that need a long sequence or a large batch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.prisme.cache import state_after
from evidence.mutants.prisme.shared import stopping
from evidence.mutants.tools import changed, mutate, untraced
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prisme.backbone import Attention, Backbone
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.controller import Controller, Decision
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache, attend
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState, Trace
from seqconform.spec.prisme.operations import BACKBONE, CONTROLLER, MODEL


@entry("prisme.cache.step", "prisme.serving.long-decode")
def bank_cache_of_64() -> Operations:
    """`step` keeps only the bank's last 64 values, and leaves zeros for the older ones."""

    def alter(_: PrismeState, after: PrismeState) -> PrismeState:
        values = after.bank.values.clone()
        values[:, :-64] = 0
        return after._replace(bank=Cache(after.bank.keys, values))

    return mutate(state_after("step", alter))


@entry("prisme.controller.cost")
def cost_table_ends() -> Operations:
    """Costs come from a table of 2,048 positions, whose last entry serves all later ones."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        costs=lambda self, at: Controller.costs(self, at.clamp(max=2047)),
    )


@entry("prisme.model.sizes", slow=True)
def split_decoding_averages_partitions() -> Operations:
    """Past 4,096 keys a lone query reads in partitions, and averages them without their masses."""

    def attend_(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        if q.shape[1] > 1 or cache.length <= 4096:
            return Attention.attend(self, q, cache)
        keys, values = (self.spread(x).split(4096, 1) for x in (cache.keys, cache.values))
        reads = [attend(q, k, v, self.config.n_heads) for k, v in zip(keys, values, strict=True)]
        return torch.stack(reads).mean(0)

    return mutate(Attention, attend=attend_)


@entry("prisme.model.sizes", slow=True)
def decode_partitions_merged_without_their_maxima() -> Operations:
    """A step attends in partitions of 1,536 keys, and adds them up without a common maximum."""

    def attend(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        if q.shape[1] > 1:
            return Attention.attend(self, q, cache)
        width = self.config.head_dim
        query, keys, values = (
            widened(x).unflatten(-1, (-1, width)).transpose(1, 2)
            for x in (q, self.spread(cache.keys), self.spread(cache.values))
        )
        parts = (query @ keys.mT * width**-0.5).split(1536, -1)
        weights = torch.cat([(part - part.amax(-1, keepdim=True)).exp() for part in parts], -1)
        weights = weights * self.visible(q, cache)
        out = weights / weights.sum(-1, keepdim=True) @ values
        return out.transpose(1, 2).flatten(2).to(q.dtype)

    return mutate(Attention, attend=attend)


@entry("prisme.model.sizes", slow=True)
def edits_past_the_work_queue_are_dropped() -> Operations:
    """Editing positions go into a queue of 4,096 for the whole batch, and the rest are skipped."""

    def forward(
        self: Editor,
        slots: Tensor,
        keys: Tensor,
        values: Tensor,
        actions: Tensor,
        step: int,
        **packed: Any,
    ) -> Tensor:
        place = (actions != STOP).flatten().cumsum(0).view(actions.shape)
        queued = actions.masked_fill(place > 4096, STOP)
        return Editor.forward(self, slots, keys, values, queued, step, **packed)

    return mutate(Editor, forward=forward)


@entry("prisme.model.equations")
def capacity_of_256() -> Operations:
    """At most 256 positions of a call edit at one step, and the others stop."""
    return untraced(stopping(lambda stopped: (~stopped).flatten().cumsum(0).view_as(stopped) > 256))


@entry("prisme.model.fresh-slots")
def batch_of_four() -> Operations:
    """Only the first four rows of a batch are edited."""
    return untraced(
        stopping(lambda stopped: torch.arange(len(stopped), device=stopped.device)[:, None] >= 4)
    )


def _rotary_table(size: int) -> Any:
    return changed(Backbone, angles=lambda self, at: Backbone.angles(self, at % size))


@entry("prisme.backbone.equations")
def rotary_table_of_512() -> Operations:
    """The table of rotations has 512 positions, and wraps around."""
    return mutate(_rotary_table(512), BACKBONE, MODEL)


@entry("prisme.backbone.long-rows")
def rotary_table_of_2048() -> Operations:
    """The table of rotations has 2,048 positions, and wraps around."""
    return mutate(_rotary_table(2048), BACKBONE, MODEL)


@entry("prisme.cache.step")
def long_cache_truncated() -> Operations:
    """A single query reads only the last 256 keys."""

    def visible(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        mask = Attention.visible(self, q, cache)
        return mask.triu(cache.length - 256) if q.shape[1] == 1 else mask

    return mutate(Attention, visible=visible)


@entry("prisme.cache.step")
def growth_loses_a_row() -> Operations:
    """When `step` outgrows a bank of 128 rows, the copy leaves out the last one."""

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        if state.bank.length == 128:
            kept = Cache(state.bank.keys[:, :-1], state.bank.values[:, :-1])
            blank = torch.zeros_like(kept.keys[:, :1])
            state = state._replace(bank=kept.extended(blank, blank))
        return PrismeLM.step(self, tokens, state)

    return mutate(PrismeLM, step=step)


@entry("prisme.model.sizes", slow=True)
def split_decode_merges_by_length() -> Operations:
    """A step over more than 1,024 keys merges its splits by length, not by softmax mass."""

    def attend(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        if q.shape[1] > 1 or cache.length <= 1024:
            return Attention.attend(self, q, cache)
        splits = map(Cache, cache.keys.split(1024, 1), cache.values.split(1024, 1))
        reads = [Attention.attend(self, q, each) * (each.length / cache.length) for each in splits]
        return torch.stack(reads).sum(0)

    return mutate(Attention, attend=attend)


@entry("prisme.model.sizes", slow=True)
def piece_across_bank_page_is_not_stored() -> Operations:
    """A later piece that crosses a bank page of 256 rows stores no values beyond that page."""

    def workspace(self: PrismeLM, hidden: Tensor, bank: Cache) -> tuple[Tensor, Trace, Cache]:
        hidden, trace, longer = PrismeLM.workspace(self, hidden, bank)
        end = bank.length + -bank.length % 256
        if bank.length < end < longer.length:
            values = F.pad(longer.values[:, :end], (0, 0, 0, longer.length - end))
            longer = Cache(longer.keys, values)
        return hidden, trace, longer

    return mutate(PrismeLM, workspace=workspace)


@entry("prisme.model.sizes", slow=True)
def edit_queue_overflow_stops_positions() -> Operations:
    """A call's edits go through a queue of 2,048 positions, and those that do not fit stop."""

    def next_actions(self: PrismeLM, decision: Decision, stopped: Tensor) -> Tensor:
        actions = PrismeLM.next_actions(self, decision, stopped)
        place = (actions != STOP).flatten().cumsum(0).view_as(actions)
        return actions.masked_fill(place > 2048, STOP)

    return mutate(PrismeLM, next_actions=next_actions)


@entry("prisme.controller.sizes")
def long_calls_price_edits_by_tile() -> Operations:
    """In a call of more than 512 positions, each tile of 64 is priced at its first position."""

    def costs(self: Controller, positions: Tensor) -> Tensor:
        if len(positions) > 512:
            positions = positions[::64].repeat_interleave(64)[: len(positions)]
        return Controller.costs(self, positions)

    return mutate(Controller, CONTROLLER, costs=costs)
