"""PRISME on the torch.compile engine.

The host looks for STOP between a step's graphs, so a step pays only for its own edits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from seqconform.impls.compiled import static_state
from seqconform.impls.compiled.engine import Block, Engine, replayed
from seqconform.impls.packing import Packing, furthest
from seqconform.impls.reference.prisme import backbone
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState, Trace


class Layer(Block, backbone.Layer):
    def opens_rows(self, h: Tensor, cache: Cache, *_: Any) -> bool:
        return h.shape[1] > 1 and not cache.length


@dataclass(frozen=True)
class _Static(Cache):
    """A cache with spare rows, of which those at `position` [B] are written in place.

    A step's tokens lie side by side, [1,B,...], as in a packed call.
    """

    position: Tensor
    live: Tensor  # [B]: whether the row takes its token

    def extended(self, keys: Tensor, values: Tensor) -> Cache:
        rows = torch.arange(self.keys.shape[0], device=keys.device)
        for buffer, new in ((self.keys, keys), (self.values, values)):
            buffer.index_put_((rows, self.position), torch.where(self.live[:, None], new[0], 0))
        return self

    def visible(self, queries: int) -> Tensor:
        rows = torch.arange(self.length, device=self.keys.device)
        return rows <= self.position[:, None, None, None]

    def by_row(self, attention: Callable[[Tensor], Tensor], q: Tensor) -> Tensor:
        return attention(q.transpose(0, 1)).transpose(0, 1)


def _layer(layer: Layer, h: Tensor, cache: _Static, turn: backbone.Rotation) -> Tensor:
    return layer(h, cache, turn)[0]


def _bank(model: PrismeLM, hidden: Tensor, bank: _Static) -> tuple[Tensor, Tensor]:
    keys, values, summary, initial = model.bank(hidden)
    bank.extended(keys, values)
    return summary, initial


def _choose(model: PrismeLM, stopped: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    decision = model.controller(*inputs)
    actions = model.next_actions(decision, stopped)
    return actions, decision.values.gather(-1, actions[..., None])[..., 0], actions == STOP


def _edit(model: PrismeLM, slots: Tensor, bank: _Static, actions: Tensor, step: Any) -> Tensor:
    return model.editor.edit(slots, bank, bank.position[:, None] + 1, actions, step)


def _read_out(model: PrismeLM, hidden: Tensor, trace: Trace, *inputs: Tensor) -> Tensor:
    return model.corrected(hidden, model.readout(*inputs), trace)


class PrismeEngine(Engine, PrismeLM):
    generate = static_state.lending(PrismeLM.generate)

    def follow(self, tokens: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return self.route(tokens, super().follow, super().follow, actions)

    def advance(self, tokens: Tensor, state: PrismeState) -> tuple[Tensor, Trace, PrismeState]:
        return self.route(tokens, self._decode, super().advance, state)

    def _decode(self, tokens: Tensor, state: PrismeState) -> tuple[Tensor, Trace, PrismeState]:
        config, length = self.config, state.layers[0].length
        packing = Packing(tokens, state.position, state.remaining)
        static = partial(_Static, position=packing.starts, live=packing.lengths > 0)

        def shapes(rows: int) -> list[tuple[int, int, int]]:
            layer = (len(tokens), rows, config.n_kv_heads * config.head_dim)
            bank = (len(tokens), rows if self.keeps_bank else 0, config.workspace_width)
            return [layer] * 2 * config.n_layers + [bank] * 2

        def run(own: list[Tensor]) -> tuple[Tensor, Trace]:
            *caches, bank = map(static, own[::2], own[1::2])
            h = self.backbone.embed_tokens(tokens.view(1, -1))
            turn, trace = self.backbone.rotation(packing.starts, h), Trace.idle(h)
            for layer, cache in zip(self.backbone.layers, caches, strict=True):
                h = replayed(_layer, layer, h, cache, turn)
            h = self._deliberate(h, bank, trace) if self.keeps_bank else h
            logits = self.backbone.head(packing.pack(h.transpose(0, 1)))
            return packing.unpack(logits), Trace(*(part.transpose(0, 1) for part in trace))

        tensors = [part for it in (*state.layers, state.bank) for part in (it.keys, it.values)]
        grows = furthest(packing.after) > length
        (logits, trace), after = static_state.step(self, run, tensors, shapes, length, grows)
        *layers, bank = map(Cache, after[::2], after[1::2])
        return logits, trace, PrismeState(tuple(layers), bank).at(packing.after, packing.remaining)

    def _deliberate(self, hidden: Tensor, bank: _Static, trace: Trace) -> Tensor:
        """The corrected hidden state. Fills in `trace`."""
        summary, initial = replayed(_bank, self, hidden, bank)
        slots, stopped = initial, ~bank.live[None]
        for step in self.steps():
            now = torch.full((), step, device=hidden.device)  # a tensor, so that one graph serves
            actions, q, stopped = replayed(
                _choose, self, stopped, summary, slots, bank.position, now
            )
            if stopped.all():
                break
            trace.actions[..., step], trace.values[..., step] = actions, q
            slots = replayed(_edit, self, slots, bank, actions, now)
        if slots is initial:
            return hidden
        return replayed(_read_out, self, hidden, trace, summary, initial, slots)
