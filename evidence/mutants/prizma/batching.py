"""Faults in selecting a batch's rows and in padding them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.shared import with_parts
from evidence.mutants.tools import mutate
from seqconform.impls.cohorts import Cohort, UnevenState
from seqconform.impls.reference.prizma import BlockState, PrizmaLM, PrizmaState


@entry("prizma.serving.select", slow=True)
def beams_reordered_by_copies_in_place() -> Operations:
    """`select` at the same batch size copies memory row by row, over rows yet to be read."""

    def select(self: PrizmaLM, state: Any, rows: Tensor) -> Any:
        selected = PrizmaLM.select(self, state, rows)
        if not isinstance(state, PrizmaState) or len(rows) != len(state.blocks[0].memory):
            return selected
        held = list(range(len(rows)))
        for target, source in enumerate(rows.tolist()):
            held[target] = held[source]
        pairs = zip(selected.blocks, state.blocks, strict=True)
        return selected._replace(
            blocks=tuple(new._replace(memory=old.memory[held]) for new, old in pairs)
        )

    return mutate(PrizmaLM, select=select)


@entry("prizma.serving.padded", slow=True)
def short_padded_piece_drops_older_conv_history() -> Operations:
    """After a padded piece shorter than the conv history, the rest of that history is zeros."""

    def extend_padded(self: PrizmaLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, after = PrizmaLM.extend_padded(self, tokens, mask, state)
        lengths = mask.sum(1)

        def gathered(block: BlockState, rows: Sequence[int]) -> BlockState:
            age = torch.arange(block.conv_history.shape[1], device=mask.device).flip(0)
            inside = age < lengths[list(rows), None]
            return block._replace(conv_history=block.conv_history * inside[..., None])

        def stored(own: PrizmaState, rows: Sequence[int]) -> PrizmaState:
            return own._replace(blocks=tuple(gathered(block, rows) for block in own.blocks))

        if mask.all():
            return logits, after
        if isinstance(after, PrizmaState):
            return logits, stored(after, range(len(mask)))
        cohorts = (each._replace(state=stored(each.state, each.rows)) for each in after.cohorts)
        return logits, type(after)(tuple(cohorts))

    return mutate(PrizmaLM, extend_padded=extend_padded)


@entry("prizma.serving.select")
def beams_keep_their_old_memory() -> Operations:
    """`select` reorders the attention cache, but leaves each recurrent memory in its old row.

    https://github.com/huggingface/transformers/issues/46612
    """

    def select(model: PrizmaLM, state: Any, rows: Tensor) -> Any:
        after = PrizmaLM.select(model, state, rows)
        if not isinstance(state, PrizmaState) or len(rows) != len(state.blocks[0].memory):
            return after
        pairs = zip(state.blocks, after.blocks, strict=True)
        return after._replace(blocks=tuple(new._replace(memory=old.memory) for old, new in pairs))

    return mutate(PrizmaLM, select=select)


@entry("prizma.serving.select")
def dropping_rows_truncates_conv_history() -> Operations:
    """When `select` shrinks a batch, the convolution's history is cut short, not gathered."""

    def select(model: PrizmaLM, state: Any, rows: Tensor) -> Any:
        after = PrizmaLM.select(model, state, rows)
        if not isinstance(state, PrizmaState) or len(rows) >= len(state.blocks[0].memory):
            return after
        first_rows = (block.conv_history[: len(rows)] for block in state.blocks)
        return with_parts(after, "conv_history", first_rows)

    return mutate(PrizmaLM, select=select)


@entry("prizma.serving.padded")
def right_pads_enter_conv_history() -> Operations:
    """Pads after a row's tokens are zeroed, but still push those out of the conv's history."""

    def pushed(history: Tensor, pads: list[int]) -> Tensor:
        rows = zip(history, pads, strict=True)
        return torch.stack([F.pad(row, (0, 0, 0, count))[count:] for row, count in rows])

    def after_pads(state: PrizmaState, pads: Tensor) -> PrizmaState:
        histories = (pushed(block.conv_history, pads.tolist()) for block in state.blocks)
        return with_parts(state, "conv_history", histories)

    def extend_padded(model: PrizmaLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, after = PrizmaLM.extend_padded(model, tokens, mask, state)
        pads = mask.flip(1).int().argmax(1)
        if isinstance(after, PrizmaState):
            return logits, after_pads(after, pads)
        cohorts = (c._replace(state=after_pads(c.state, pads[list(c.rows)])) for c in after.cohorts)
        return logits, UnevenState(tuple(cohorts))

    return mutate(PrizmaLM, extend_padded=extend_padded)


@entry("prizma.serving.select")
def reorder_overwrites_earlier_row_tiles() -> Operations:
    """A `select` that keeps the row count moves memories in place, 16 rows at a time."""

    def take_rows(self: PrizmaLM, states: Sequence[PrizmaState], rows: Tensor) -> PrizmaState:
        taken = PrizmaLM.take_rows(self, states, rows)
        if len(states) > 1 or len(rows) != len(states[0].blocks[0].memory):
            return taken
        sources = torch.arange(len(rows))
        for start in range(0, len(rows), 16):
            sources[start : start + 16] = sources[rows[start : start + 16]]
        pairs = zip(taken.blocks, states[0].blocks, strict=True)
        blocks = tuple(new._replace(memory=old.memory[sources]) for new, old in pairs)
        return taken._replace(blocks=blocks)

    return mutate(PrizmaLM, take_rows=take_rows)


@entry("prizma.serving.padded")
def tile_of_pads_clears_conv_history() -> Operations:
    """The last tile of 64 columns stores the conv history: zeros, where it holds only pads."""

    def extend_padded(self: PrizmaLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, state = PrizmaLM.extend_padded(self, tokens, mask, state)
        stored = mask[:, (mask.shape[1] - 1) // 64 * 64 :].any(1)[:, None, None]

        def cleared(own: PrizmaState, kept: Tensor) -> PrizmaState:
            blocks = (BlockState(*block[:3], block.conv_history * kept) for block in own.blocks)
            return own._replace(blocks=tuple(blocks))

        if not isinstance(state, UnevenState):
            return logits, cleared(state, stored)
        after = (Cohort(rows, cleared(own, stored[list(rows)])) for rows, own in state.cohorts)
        return logits, UnevenState(tuple(after))

    return mutate(PrizmaLM, extend_padded=extend_padded)
