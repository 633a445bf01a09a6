"""PRISME faults that were written without sight of the checks."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate
from seqconform.impls.reference.prisme import PrismeLM, PrismeState
from seqconform.impls.reference.prisme.backbone import Attention
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.controller import Decision
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache, PackedCache
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.spec.prisme.operations import EDIT


@entry("prisme.editor.blocks")
def pair_is_clipped_as_one_vector() -> Operations:
    """The two members of a pair share one RMS when their changes are clipped."""

    def magnitude(self: Any, change: Tensor) -> Tensor:
        return Editor.magnitude(self, change.flatten(-2))[..., None]

    return mutate(Editor, EDIT, magnitude=magnitude)


@entry("prisme.cache.step")
def idle_step_skips_its_bank_row() -> Operations:
    """A step in which no row edits leaves zeros in the bank, where later edits read them."""

    def workspace(self: Any, hidden: Tensor, bank: Cache) -> Any:
        corrected, trace, after = PrismeLM.workspace(self, hidden, bank)
        if hidden.shape[1] == 1 and not isinstance(bank, PackedCache) and not trace.edited.any():
            blank = torch.zeros_like(after.keys[:, -1:])
            after = bank.extended(blank, blank)
        return corrected, trace, after

    return mutate(PrismeLM, workspace=workspace)


@entry("prisme.model.gradient")
def first_slots_read_is_a_constant_baseline() -> Operations:
    """The readout subtracts r(S0) as a baseline, through which no gradient flows."""

    def forward(self: Any, summary: Tensor, initial: Tensor, final: Tensor) -> Tensor:
        query = self.q_proj(summary)
        return self.out_proj(self.read(query, final) - self.read(query, initial).detach())

    return mutate(Readout, forward=forward)


@entry("prisme.model.sizes", slow=True)
def split_decode_drops_the_remainder() -> Operations:
    """A step cuts over 1,024 keys into equal splits, and misses the newest that are left over."""

    def visible(self: Any, q: Tensor, cache: Cache) -> Tensor:
        seen = Attention.visible(self, q, cache)
        if q.shape[1] > 1 or cache.length <= 1024:
            return seen
        splits = -(-cache.length // 1024)
        covered = cache.length // splits * splits
        return seen & (torch.arange(cache.length, device=q.device) < covered)

    return mutate(Attention, visible=visible)


@entry("prisme.model.sizes", slow=True)
def work_list_holds_2048_edits() -> Operations:
    """The positions that edit are gathered into 2,048 places, and those that find none stop."""

    def next_actions(self: Any, decision: Decision, stopped: Tensor) -> Tensor:
        actions = PrismeLM.next_actions(self, decision, stopped)
        places = (actions != STOP).flatten().cumsum(0).view(actions.shape)
        return actions.masked_fill(places > 2048, STOP)

    return mutate(PrismeLM, next_actions=next_actions)


@entry("prisme.serving.select", slow=True)
def reorder_moves_only_the_recent_cache() -> Operations:
    """A `select` that keeps the batch size moves the last 256 positions, as if beams had merged."""
    recent = 256

    def select(self: Any, state: PrismeState, rows: Tensor) -> PrismeState:
        moved = PrismeLM.select(self, state, rows)
        if state.lengths or len(rows) != len(state.bank.keys) or state.layers[0].length <= recent:
            return moved
        layers = (
            old.cut(old.length - recent).extended(new.keys[:, -recent:], new.values[:, -recent:])
            for old, new in zip(state.layers, moved.layers, strict=True)
        )
        return moved._replace(layers=tuple(layers))

    return mutate(PrismeLM, select=select)
