"""Faults that are right on toy inputs, and show only at real sizes or in real use."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, with_gradient, wrap
from seqconform.impls.reference.prisme.backbone import Attention, Backbone, Rotation
from seqconform.impls.reference.prisme.controller import Controller, Decision
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState, Trace
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.operations import BANK, CONTROLLER, EDIT


@entry("prisme.model.sizes", slow=True)
def decode_packs_eight_queries_per_kv_head() -> Operations:
    """A step packs 8 query heads per key head, so in larger groups the rest repeat the first 8."""

    def attend(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        if q.shape[1] == 1 and cache.length > 1:
            grouped = q.unflatten(-1, (self.config.n_kv_heads, -1, self.config.head_dim))
            q = grouped[..., torch.arange(grouped.shape[-2]) % 8, :].flatten(-3)
        return Attention.attend(self, q, cache)

    return mutate(Attention, attend=attend)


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
def cache_table_holds_twenty_layers() -> Operations:
    """Caches lie in slabs of 20 layers, and decoding reads deeper layers from the first slab."""

    def advance(self: Backbone, tokens: Tensor, caches: tuple[Cache, ...]) -> Any:
        return Backbone.advance(self, tokens, tuple(caches[i % 20] for i in range(len(caches))))

    return mutate(Backbone, advance=advance)


@entry("prisme.model.gradient", slow=True)
def head_backward_skips_last_vocab_block() -> Operations:
    """Above 8,192 ids, the stream gets no gradient from the last partial block of 8,192."""

    def head(self: Backbone, h: Tensor) -> Tensor:
        table = self.embed_tokens.weight
        whole = len(table) // 8192 * 8192
        if whole in (0, len(table)):
            return Backbone.head(self, h)
        x = self.norm(h)
        return torch.cat((F.linear(x, table[:whole]), F.linear(x.detach(), table[whole:])), -1)

    return mutate(Backbone, head=head)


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


@dataclass(frozen=True)
class _Reserved(Cache):
    """A view of the first rows of a larger buffer, which later rows are written into."""

    buffer: Cache


@entry("prisme.serving.prefixes", slow=True)
def forks_share_reserved_cache_tail() -> Operations:
    """From 192 tokens on, caches grow in place, so forks of one state overwrite each other."""

    def forward(self: Attention, x: Tensor, cache: Cache, turn: Rotation) -> tuple[Tensor, Cache]:
        out, longer = Attention.forward(self, x, cache, turn)
        start, end = cache.length, longer.length
        if end < 192 or torch.is_grad_enabled():
            return out, longer
        if isinstance(cache, _Reserved) and end <= cache.buffer.length:
            buffer = cache.buffer
            buffer.keys[:, start:end] = longer.keys[:, start:]
            buffer.values[:, start:end] = longer.values[:, start:]
        else:
            buffer = Cache(*(F.pad(rows, (0, 0, 0, end)) for rows in (longer.keys, longer.values)))
        return out, _Reserved(buffer.keys[:, :end], buffer.values[:, :end], buffer)

    return mutate(Attention, forward=forward)


@entry("prisme.model.sizes", slow=True)
def edit_queue_overflow_stops_positions() -> Operations:
    """A call's edits go through a queue of 2,048 positions, and those that do not fit stop."""

    def next_actions(self: PrismeLM, decision: Decision, stopped: Tensor) -> Tensor:
        actions = PrismeLM.next_actions(self, decision, stopped)
        place = (actions != STOP).flatten().cumsum(0).view_as(actions)
        return actions.masked_fill(place > 2048, STOP)

    return mutate(PrismeLM, next_actions=next_actions)


@entry("prisme.model.stop-tie")
def decode_argmax_prefers_edit_to_stop() -> Operations:
    """One-token calls take a plain argmax over all 25, so an edit whose Q is exactly 0 is made."""

    def choose(self: Controller, values: Tensor) -> Tensor:
        return values.argmax(-1) if values.shape[1] == 1 else Controller.choose(self, values)

    return mutate(Controller, choose=choose)


@entry("prisme.serving.updates")
def hot_step_graph_keeps_old_weights() -> Operations:
    """After 40 steps at one batch size a graph is captured, which misses later weight updates."""

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> tuple[Tensor, PrismeState]:
        counts, graphs = vars(self).pop("counts", {}), vars(self).pop("graphs", {})
        batch = len(tokens)
        counts[batch] = counts.get(batch, 0) + 1
        if counts[batch] == 40:
            graphs[batch] = copy.deepcopy(self)
        vars(self).update(counts=counts, graphs=graphs)
        return PrismeLM.step(graphs.get(batch, self), tokens, state)

    return mutate(PrismeLM, step=step)


@entry("prisme.editor.sizes")
def slot_attention_launches_eight_heads() -> Operations:
    """Attention over the slots runs at most 8 heads, and leaves the others' reads at zero."""

    def __init__(self: Editor, config: PrismeConfig) -> None:
        Editor.__init__(self, config)
        width = config.workspace_width
        written = min(width, 8 * width // config.workspace_heads)
        self.slot_attn.o_proj.register_forward_pre_hook(
            lambda _module, inputs: F.pad(inputs[0][..., :written], (0, width - written))
        )

    return mutate(Editor, EDIT, __init__=__init__)


@entry("prisme.controller.sizes")
def long_calls_price_edits_by_tile() -> Operations:
    """In a call of more than 512 positions, each tile of 64 is priced at its first position."""

    def costs(self: Controller, positions: Tensor) -> Tensor:
        if len(positions) > 512:
            positions = positions[::64].repeat_interleave(64)[: len(positions)]
        return Controller.costs(self, positions)

    return mutate(Controller, CONTROLLER, costs=costs)


@entry("prisme.bank.gradient")
def broadcast_slot_gradient_counted_once() -> Operations:
    """A gradient that is expanded over the slots is summed as stored: once, and not 16 times."""

    def as_stored(gradient: Tensor) -> Tensor:
        if gradient.stride(-2):
            return gradient
        return F.pad(gradient[..., :1, :], (0, 0, 0, gradient.shape[-2] - 1))

    def project(c: Call) -> tuple[Tensor, ...]:
        *others, slots = c.run()
        return *others, with_gradient(slots, as_stored)

    return wrap(BANK, project)
