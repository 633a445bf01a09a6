"""PRISME's decoding step as CUDA graphs: the backbone, each edit, and the readout.

The caches grow, so a graph sees them padded on the left to a power of two, behind a mask. The host
decides between edits whether any row goes on, so a position pays only for the edits it makes.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from impls.compiled.cuda import Graphed, Graphs, Results, can_replay
from impls.compiled.tf32 import without_tf32
from impls.reference.layers import widened
from impls.reference.prisme.backbone import Attention, Backbone
from impls.reference.prisme.editor import Editor
from impls.reference.prisme.layers import Cache
from impls.reference.prisme.model import PrismeLM, PrismeState, Trace
from spec.prisme.actions import STOP

SMALLEST_CAPACITY = 256


class _Masked:
    mask: Tensor  # [1,capacity]: False at the padding

    def visible(self, *_: object, **__: object) -> Tensor:
        return self.mask


class _MaskedAttention(_Masked, Attention):
    pass


class _MaskedEditor(_Masked, Editor):
    pass


class _MaskedBackbone(Backbone):
    attention_type = _MaskedAttention


def _mask(capacity: int, position: Tensor) -> Tensor:
    return torch.arange(capacity - 1, -1, -1, device=position.device)[None] <= position


class _Twin(PrismeLM):
    """`position` is a tensor [1]."""

    backbone_type = _MaskedBackbone
    editor_type = _MaskedEditor
    editor: _MaskedEditor

    def decode_backbone(self, tokens: Tensor, position: Tensor, past: Tensor) -> Results:
        """`past` is [layers,2,B,capacity − 1,width]. Returns H and the row to append to it."""
        h, rows = self.backbone.embed_tokens(tokens), []
        mask = _mask(past.shape[3] + 1, position)
        angles, dtype = self.backbone.angles(position.double()), widened(h).dtype
        turn = angles.cos().to(dtype), angles.sin().to(dtype)
        for layer, before in zip(self.backbone.layers, past, strict=True):
            layer.self_attn.mask = mask  # type: ignore[union-attr]
            h, cache = layer(h, Cache(*before), turn)
            rows += [cache.keys[:, -1:], cache.values[:, -1:]]
        return h, torch.stack(rows).unflatten(0, (-1, 2))

    def decode_bank(self, hidden: Tensor) -> Results:
        return self.bank(hidden)

    def decode_choice(
        self, summary: Tensor, slots: Tensor, stopped: Tensor, position: Tensor, step: int
    ) -> Results:
        decision = self.controller(summary, slots, position, step)
        actions = self.next_actions(decision, stopped)
        return actions, decision.values.gather(-1, actions[..., None])[..., 0], actions == STOP

    def decode_edit(
        self, slots: Tensor, bank: Tensor, actions: Tensor, position: Tensor, step: int
    ) -> Results:
        """`bank` is [2,B,capacity,w]."""
        self.editor.mask = _mask(bank.shape[2], position)
        return [self.editor(slots, *bank, actions, step)]

    def decode_readout(
        self, hidden: Tensor, summary: Tensor, initial: Tensor, final: Tensor, *trace: Tensor
    ) -> Results:
        correction = self.readout(summary, initial, final)
        return [self.backbone.head(self.corrected(hidden, correction, Trace(*trace)))]

    def decode_head(self, hidden: Tensor) -> Results:
        return [self.backbone.head(hidden)]


def _padded(rows: Tensor, length: int) -> Tensor:
    return F.pad(rows, (0, 0, length - rows.shape[-2], 0))


class GraphedPrismeLM(Graphed, PrismeLM):
    @without_tf32
    def follow(self, tokens: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return super().follow(tokens, actions)

    @without_tf32
    def advance(self, tokens: Tensor, state: PrismeState) -> tuple[Tensor, Trace, PrismeState]:
        if not can_replay(tokens):
            return super().advance(tokens, state)
        graphs, length = Graphs.of(self, _Twin), state.layers[0].length
        capacity = max(SMALLEST_CAPACITY, 1 << length.bit_length())
        position = torch.full((1,), length, device=tokens.device)
        parts = [part for cache in state.layers for part in (cache.keys, cache.values)]
        past = torch.stack(parts).unflatten(0, (-1, 2))
        hidden, row = graphs.call("decode_backbone", tokens, position, _padded(past, capacity - 1))
        layers = tuple(Cache(*pair) for pair in torch.cat([past, row], dim=3))
        trace = Trace.idle(hidden)
        if self.config.max_budget == 0:
            return graphs.call("decode_head", hidden)[0], trace, PrismeState(layers, state.bank)

        keys, values, summary, initial = graphs.call("decode_bank", hidden)
        bank = state.bank.extended(keys, values)
        sources = _padded(torch.stack([bank.keys, bank.values]), capacity)
        slots, stopped = initial, torch.zeros_like(trace.edited)
        for step in self.steps():
            actions, q, stopped = graphs.call(
                "decode_choice", summary, slots, stopped, position, step
            )
            if stopped.all():
                break
            trace.actions[..., step], trace.values[..., step] = actions, q
            (slots,) = graphs.call("decode_edit", slots, sources, actions, position, step)
        (logits,) = graphs.call("decode_readout", hidden, summary, initial, slots, *trace)
        return logits, trace, PrismeState(layers, bank)
