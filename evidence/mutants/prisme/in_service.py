"""Faults that need the call patterns of a server or of a training loop."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, with_gradient, wrap
from seqconform.impls.cohorts import UnevenState
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.operations import BANK, READOUT

Advanced = tuple[Tensor, PrismeState]
Traced = tuple[Tensor, Tensor, Tensor, PrismeState]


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


@entry("prisme.serving.updates")
def prefix_cache_outlives_weight_update() -> Operations:
    """The state after a prompt's first 16 tokens is cached, and reused after the weights change."""
    block = 16

    def extend(model: PrismeLM, tokens: Tensor, state: PrismeState) -> Advanced:
        if state.layers[0].length or tokens.shape[1] <= block or torch.is_grad_enabled():
            return PrismeLM.extend(model, tokens, state)
        cache = vars(model).setdefault("prefixes", {})
        key = tuple(map(tuple, tokens[:, :block].tolist()))
        if key not in cache:
            cache[key] = PrismeLM.extend(model, tokens[:, :block], state)
        shared, state = cache[key]
        own, after = PrismeLM.extend(model, tokens[:, block:], state)
        return torch.cat([shared, own], 1), after

    return mutate(PrismeLM, extend=extend)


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


@entry("prisme.model.edit-tie")
def decoding_breaks_ties_upwards() -> Operations:
    """For a single token, an exact tie between the best edits goes to the highest id."""

    def choose(self: Controller, values: Tensor) -> Tensor:
        if values.shape[1] > 1:
            return Controller.choose(self, values)
        best, from_last = values[..., :STOP].flip(-1).max(-1)
        return torch.where(best > 0, STOP - 1 - from_last, STOP)

    return mutate(Controller, choose=choose)


@entry("prisme.readout.gradient")
def readout_backward_assumes_batch_major() -> Operations:
    """A time-major incoming gradient, as a transposed loss sends, is read as if batch-major."""

    def as_batch_major(gradient: Tensor) -> Tensor:
        stored = gradient.transpose(0, 1)
        return stored.view(gradient.shape) if stored.is_contiguous() else gradient

    return wrap(READOUT, lambda c: with_gradient(c.run(), as_batch_major))


@entry("prisme.bank.gradient")
def slot_gradient_loses_atomic_adds() -> Operations:
    """Over 1,024 positions the slot table's gradient races, and 1 block of 64 in 200 is lost."""
    generator = torch.Generator().manual_seed(0)

    def answer(c: Call) -> tuple[Tensor, ...]:
        keys, values, summary, slots = c.run()
        count = slots.shape[0] * slots.shape[1]
        if count <= 1024 or not slots.requires_grad:
            return keys, values, summary, slots
        blocks = torch.rand(-(-count // 64), generator=generator) < 1 / 200
        lost = blocks.repeat_interleave(64)[:count].view(*slots.shape[:2], 1, 1).to(slots.device)
        without_table = c.weights["bank.slot_embed.weight"].detach() + summary[..., None, :]
        return keys, values, summary, torch.where(lost, without_table, slots)

    return wrap(BANK, answer)


@entry("prisme.serving.select")
def repeated_rows_tile_the_bank() -> Operations:
    """When `select` grows a batch, the bank is tiled, whichever rows were asked for."""

    def select(model: PrismeLM, state: Any, rows: Tensor) -> Any:
        after = PrismeLM.select(model, state, rows)
        if not isinstance(state, PrismeState) or len(rows) <= len(state.bank.keys):
            return after
        tiled = torch.arange(len(rows)) % len(state.bank.keys)
        return after._replace(bank=Cache(state.bank.keys[tiled], state.bank.values[tiled]))

    return mutate(PrismeLM, select=select)


@entry("prisme.serving.padded")
def later_positions_count_pads() -> Operations:
    """A padded call rotates rightly, but later calls go on from its width, pads included."""

    def after_pads(model: Any, state: PrismeState, pads: Tensor) -> PrismeState:
        # Turning a row's keys back is the same as placing all that follows further on.
        angles = model.backbone.angles(-pads.double())
        turn, rotate = (angles.cos(), angles.sin()), model.backbone.layers[0].self_attn.rotate
        layers = (
            Cache(rotate(cache.keys.transpose(0, 1), turn).transpose(0, 1), cache.values)
            for cache in state.layers
        )
        return state._replace(layers=tuple(layers))

    def extend_padded(model: PrismeLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, after = PrismeLM.extend_padded(model, tokens, mask, state)
        pads = (~mask).sum(1)
        if isinstance(after, PrismeState):
            return logits, after_pads(model, after, pads)
        cohorts = (
            c._replace(state=after_pads(model, c.state, pads[list(c.rows)])) for c in after.cohorts
        )
        return logits, UnevenState(tuple(cohorts))

    return mutate(PrismeLM, extend_padded=extend_padded)
