"""Faults that are right on toy inputs, and wrong at real sizes or in a server's use."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.weak import WeakTensorKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, with_gradient
from seqconform.impls.reference.layers import rms_norm, widened
from seqconform.impls.reference.prisme import PrismeLM, PrismeState
from seqconform.impls.reference.prisme.backbone import Attention, Backbone, Rotation
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import Trace
from seqconform.spec.prisme.actions import STOP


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
        out = weights / weights.sum(-1, keepdim=True) @ values
        return out.transpose(1, 2).flatten(2).to(q.dtype)

    return mutate(Attention, attend=attend)


@entry("prisme.model.sizes", slow=True)
def token_ids_staged_as_uint16() -> Operations:
    """Token ids pass through a 16-bit buffer, so those from 65,536 on wrap round."""

    def advance(self: Backbone, tokens: Tensor, caches: tuple[Cache, ...]) -> Any:
        return Backbone.advance(self, tokens & 0xFFFF, caches)

    return mutate(Backbone, advance=advance)


@entry("prisme.model.sizes", slow=True)
def decode_packs_eight_query_heads_per_kv_head() -> Operations:
    """A step gives each KV head one tile of 8 query heads, and a larger group's others stay 0."""

    def attend(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        out, config = Attention.attend(self, q, cache), self.config
        if q.shape[1] > 1:
            return out
        heads = torch.arange(config.d_model, device=q.device) // config.head_dim
        return out * (heads % (config.n_heads // config.n_kv_heads) < 8)

    return mutate(Attention, attend=attend)


@entry("prisme.model.sizes", slow=True)
def edits_past_the_work_queue_are_dropped() -> Operations:
    """Editing positions go into a queue of 4,096 for the whole batch, and the rest are skipped."""

    def forward(
        self: Editor, slots: Tensor, keys: Tensor, values: Tensor, actions: Tensor, step: int
    ) -> Tensor:
        place = (actions != STOP).flatten().cumsum(0).view(actions.shape)
        queued = actions.masked_fill(place > 4096, STOP)
        return Editor.forward(self, slots, keys, values, queued, step)

    return mutate(Editor, forward=forward)


@entry("prisme.serving.prefixes", slow=True)
def prefix_pages_keyed_without_their_parents() -> Operations:
    """A prompt's cached pages of 16 tokens are found by place and content, whatever came before."""
    page = 16

    def advance(
        self: PrismeLM, tokens: Tensor, state: PrismeState
    ) -> tuple[Tensor, Trace, PrismeState]:
        logits, trace, after = PrismeLM.advance(self, tokens, state)
        if state.layers[0].length or torch.is_grad_enabled():
            return logits, trace, after
        checksums = [float(each.sum()) for each in self.parameters()]
        if vars(self).get("checksums") != checksums:
            vars(self).update(checksums=checksums, pages={})
        pages, new = vars(self)["pages"], {}
        tensors = [x for cache in after.layers for x in (cache.keys, cache.values)]
        for row, ids in enumerate(tokens.tolist()):
            for start in range(0, len(ids) - page + 1, page):
                key = (start, *ids[start : start + page])
                own = [x[row, start : start + page] for x in tensors]
                if key in pages:
                    for target, source in zip(own, pages[key], strict=True):
                        target.copy_(source)
                else:
                    new[key] = [x.clone() for x in own]
        pages.update(new)
        return logits, trace, after

    return mutate(PrismeLM, advance=advance)


@entry("prisme.serving.prefixes", slow=True)
def forks_of_a_long_prefix_share_the_caches_tail() -> Operations:
    """From 64 positions on, a layer's cache grows in place, so two forks write the same rows."""

    def forward(self: Attention, x: Tensor, cache: Cache, turn: Rotation) -> tuple[Tensor, Cache]:
        if cache.length < 64 or torch.is_grad_enabled():
            return Attention.forward(self, x, cache, turn)
        arenas = vars(self).setdefault("arenas", WeakTensorKeyDictionary())
        arena = arenas.setdefault(cache.keys, [cache.keys.clone(), cache.values.clone()])
        held = Cache(*(rows[:, : cache.length] for rows in arena))
        out, longer = Attention.forward(self, x, held, turn)
        written = zip((longer.keys, longer.values), arena, strict=True)
        arena[:] = [torch.cat((new, old[:, longer.length :]), 1) for new, old in written]
        arenas[longer.keys] = arena
        return out, longer

    return mutate(Attention, forward=forward)


@entry("prisme.serving.long-decode", slow=True)
def growing_the_cache_loses_the_decoded_values() -> Operations:
    """When 320 steps have filled the cache's spare rows, it grows and copies no decoded value."""
    spare = 320

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> tuple[Tensor, PrismeState]:
        self.check_state(state)
        steps = vars(self).setdefault("steps_taken", WeakTensorKeyDictionary())
        used = steps.get(state.layers[0].keys, 0)
        if used == spare:
            layers = (
                Cache(cache.keys, F.pad(cache.values[:, :-spare], (0, 0, 0, spare)))
                for cache in state.layers
            )
            state, used = state._replace(layers=tuple(layers)), 0
        logits, after = PrismeLM.step(self, tokens, state)
        steps[after.layers[0].keys] = used + 1
        return logits, after

    return mutate(PrismeLM, step=step)


@entry("prisme.serving.select", slow=True)
def dropping_rows_truncates_the_bank() -> Operations:
    """`select` takes ascending rows to be the first ones, and only shortens the bank's batch."""

    def select(self: PrismeLM, state: Any, rows: Tensor) -> Any:
        selected = PrismeLM.select(self, state, rows)
        if not isinstance(state, PrismeState) or not (rows.diff() > 0).all():
            return selected
        bank, count = state.bank, len(rows)
        return selected._replace(bank=Cache(bank.keys[:count], bank.values[:count]))

    return mutate(PrismeLM, select=select)


@entry("prisme.model.stop-tie", slow=True)
def one_argmax_over_all_actions_edits_at_a_tie() -> Operations:
    """STOP is the last entry of a single argmax, so an edit whose Q is exactly 0 beats it."""

    def choose(self: Controller, values: Tensor) -> Tensor:
        return values.argmax(-1)

    return mutate(Controller, choose=choose)


@entry("prisme.model.gradient", slow=True)
def head_backward_ignores_a_transposed_gradient() -> Operations:
    """The head's backward pass reads a dense gradient in storage order, whatever its strides."""

    def in_storage_order(gradient: Tensor) -> Tensor:
        strides = gradient.stride()
        stored = gradient.permute(sorted(range(len(strides)), key=lambda axis: -strides[axis]))
        return stored.view(gradient.shape) if stored.is_contiguous() else gradient

    def head(self: Backbone, h: Tensor) -> Tensor:
        return with_gradient(Backbone.head(self, h), in_storage_order)

    return mutate(Backbone, head=head)


@entry("prisme.model.gradient", slow=True)
def bank_norm_gain_gradient_keeps_the_last_block() -> Operations:
    """Blocks of 512 tokens each store the gradient of the bank's norm gain, and do not add it."""

    def project(self: Bank, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        *earlier, last = rms_norm(hidden, self.norm.eps).flatten(0, 1).split(512)
        gain = self.norm.weight
        blocks = [*(block * gain.detach() for block in earlier), last * gain]
        normed = torch.cat(blocks).view(hidden.shape)
        return self.k_proj(normed), self.v_proj(normed), self.z_proj(normed)

    return mutate(Bank, project=project)
