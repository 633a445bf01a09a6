"""Faults in selecting a batch's rows and in padding them."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate
from seqconform.impls.reference.prisme import PrismeLM, PrismeState
from seqconform.impls.reference.prisme.layers import Cache


@entry("prisme.serving.select", slow=True)
def dropping_rows_truncates_the_bank() -> Operations:
    """`select` takes ascending rows to be the first ones, and only shortens the bank's batch."""

    def select(self: PrismeLM, state: Any, rows: Tensor) -> Any:
        selected = PrismeLM.select(self, state, rows)
        if not (rows.diff() > 0).all():
            return selected
        bank, count = state.bank.cut(selected.bank.length), len(rows)
        return selected._replace(bank=Cache(bank.keys[:count], bank.values[:count]))

    return mutate(PrismeLM, select=select)


@entry("prisme.serving.select")
def repeated_rows_tile_the_bank() -> Operations:
    """When `select` grows a batch, the bank is tiled, whichever rows were asked for."""

    def select(model: PrismeLM, state: Any, rows: Tensor) -> Any:
        after = PrismeLM.select(model, state, rows)
        if len(rows) <= len(state.bank.keys):
            return after
        tiled = torch.arange(len(rows)) % len(state.bank.keys)
        bank = state.bank.cut(after.bank.length)
        return after._replace(bank=Cache(bank.keys[tiled], bank.values[tiled]))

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
        return logits, after_pads(model, after, (~mask).sum(1))

    return mutate(PrismeLM, extend_padded=extend_padded)
