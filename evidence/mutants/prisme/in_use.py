"""Faults that show when a training loop or a server calls the parts or the model."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate
from seqconform.impls.packing import Start, token_positions
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.backbone import Backbone, Layer, Rotation
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState
from seqconform.spec.prisme.operations import EDIT


@entry("prisme.editor.zero-gradient")
def single_scattered_twice() -> Operations:
    """One scatter writes both members, so a single's slot is written twice and learns double."""

    def scatter(self: Editor, slots: Tensor, new: Tensor, actions: Tensor) -> Tensor:
        written = slots.scatter(-2, catalog.members(actions)[..., None].expand_as(new), new)
        return torch.where((actions == catalog.STOP)[..., None, None], slots, written)

    return mutate(Editor, EDIT, scatter=scatter)


@entry("prisme.model.training")
def frozen_embedding_stops_layers() -> Operations:
    """As in reentrant checkpointing, a layer gets gradients only if its input needs one."""

    def forward(self: Layer, h: Tensor, cache: Cache, turn: Rotation) -> tuple[Tensor, Cache]:
        with torch.set_grad_enabled(torch.is_grad_enabled() and h.requires_grad):
            return Layer.forward(self, h, cache, turn)

    return mutate(Layer, forward=forward)


@entry("prisme.serving.select")
def selections_compose_backwards() -> Operations:
    """Reorderings wait for the next token, and two in a row are composed the wrong way round."""

    class Reordered(PrismeState):
        pending: tuple[PrismeState, Tensor]

    def select(self: PrismeLM, state: PrismeState, rows: Tensor) -> PrismeState:
        if len(rows) != len(state.bank.keys):
            return PrismeState(*PrismeLM.select(self, state, rows))
        if (pending := getattr(state, "pending", None)) is not None:
            state, rows = pending[0], rows[pending[1]]
        reordered = Reordered(*PrismeLM.select(self, state, rows))
        reordered.pending = state, rows.clone()
        return reordered

    return mutate(PrismeLM, select=select)


@entry("prisme.serving.prefixes", slow=True)
def equal_pieces_run_once() -> Operations:
    """Rows that all get the same piece are run once, though their earlier tokens may differ."""

    def advance(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        plain = not (state.lengths or state.remaining)
        if plain and min(tokens.shape) > 1 and bool((tokens == tokens[:1]).all()):
            state = self.select(state, tokens.new_zeros(len(tokens)))
        return PrismeLM.advance(self, tokens, state)

    return mutate(PrismeLM, advance=advance)


@entry("prisme.serving.prefixes", slow=True)
def rotary_table_grows_wrongly() -> Operations:
    """The rotary table fits the first call, or 512, and rows appended later count from 0 again."""
    tables: WeakKeyDictionary[Backbone, list[int]] = WeakKeyDictionary()

    def rotation(self: Backbone, start: Start, h: Tensor) -> Rotation:
        positions = token_positions(start, h.shape[1], h.device).tolist()
        table = tables.setdefault(self, [])
        if (missing := max(positions) + 1 - len(table)) > 0:
            table.extend(range(max(missing, 512)))
        found = torch.tensor([table[each] for each in positions], device=h.device)
        angles, dtype = self.angles(found.double()), widened(h).dtype
        return angles.cos().to(dtype), angles.sin().to(dtype)

    return mutate(Backbone, rotation=rotation)


@entry("prisme.model.training")
def validation_caches_no_graph() -> Operations:
    """Joined MLP weights are kept until they change, so after validation they get no gradient."""
    joined: WeakKeyDictionary[Layer, tuple[Any, Tensor]] = WeakKeyDictionary()

    def forward(self: Layer, h: Tensor, cache: Cache, turn: Rotation) -> tuple[Tensor, Cache]:
        parts = [self.mlp.gate_proj.weight, self.mlp.up_proj.weight]
        if torch.is_inference_mode_enabled() or parts[0].is_inference():
            return Layer.forward(self, h, cache, turn)
        key = [(part.data_ptr(), part._version) for part in parts]
        if self not in joined or joined[self][0] != key:
            joined[self] = key, torch.cat(parts)
        attended, cache = self.self_attn(self.input_layernorm(h), cache, turn)
        h = h + attended
        gate, up = F.linear(self.post_attention_layernorm(h), joined[self][1]).chunk(2, -1)
        return h + self.mlp.down_proj(F.silu(gate) * up), cache

    return mutate(Layer, forward=forward)
