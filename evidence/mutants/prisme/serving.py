"""Faults that need a server's order of calls: many requests, shared prefixes, long decodes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.weak import WeakIdKeyDictionary, WeakTensorKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.prisme.shared import Advanced
from evidence.mutants.tools import mutate
from seqconform.impls.reference.prisme import PrismeLM, PrismeState
from seqconform.impls.reference.prisme.backbone import Attention, Rotation
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import Trace

Traced = tuple[Tensor, Tensor, Tensor, PrismeState]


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


@entry("prisme.serving.prefixes")
def forks_share_a_partial_page() -> Operations:
    """Forks of over 64 tokens share their partial last page, so one overwrites the other's keys."""
    page = 64
    first_forks: Any = WeakIdKeyDictionary()

    def extend_traced(model: PrismeLM, tokens: Tensor, state: PrismeState) -> Traced:
        logits, actions, values, after = PrismeLM.extend_traced(model, tokens, state)
        start, parent = state.layers[0].length, state.layers[0].keys
        if start < page or start % page == 0:
            return logits, actions, values, after
        first = first_forks.setdefault(parent, after)
        end = min(start - start % page + page, first.layers[0].length, after.layers[0].length)
        if first is not after:
            for theirs, ours in zip(first.layers, after.layers, strict=True):
                theirs.keys.data[:, start:end] = ours.keys[:, start:end]
        return logits, actions, values, after

    return mutate(PrismeLM, extend_traced=extend_traced)


@entry("prisme.serving.long-decode", slow=True)
def cache_growth_copies_only_the_prompt() -> Operations:
    """After 256 steps in a row the cache grows, and the values of those steps are not copied."""
    room = 256
    runs: Any = WeakIdKeyDictionary()  # by a state's first keys: the steps in a row that led to it

    def grown(cache: Cache) -> Cache:
        values = cache.values.clone()
        values[:, -room:] = 0
        return Cache(cache.keys, values)

    def step(model: PrismeLM, tokens: Tensor, state: PrismeState) -> Advanced:
        steps = runs.get(state.layers[0].keys, 0)
        if steps and steps % room == 0:
            state = state._replace(layers=tuple(map(grown, state.layers)))
        logits, after = PrismeLM.step(model, tokens, state)
        runs[after.layers[0].keys] = steps + 1
        return logits, after

    return mutate(PrismeLM, step=step)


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
