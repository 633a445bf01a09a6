"""Faults in selecting a batch's rows and in padding them."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.shared import with_parts
from evidence.mutants.tools import mutate
from seqconform.impls.reference.prizma import PrizmaLM, PrizmaState


@entry("prizma.serving.select", slow=True)
def beams_reordered_by_copies_in_place() -> Operations:
    """`select` at the same batch size copies memory row by row, over rows yet to be read."""

    def select(self: PrizmaLM, state: Any, rows: Tensor) -> Any:
        selected = PrizmaLM.select(self, state, rows)
        if len(rows) != len(state.blocks[0].memory):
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
        if mask.all():
            return logits, after
        age = torch.arange(after.blocks[0].conv_history.shape[1], device=mask.device).flip(0)
        inside = (age < mask.sum(1, keepdim=True))[..., None]
        histories = (block.conv_history * inside for block in after.blocks)
        return logits, with_parts(after, "conv_history", histories)

    return mutate(PrizmaLM, extend_padded=extend_padded)


@entry("prizma.serving.select")
def beams_keep_their_old_memory() -> Operations:
    """`select` reorders the attention cache, but leaves each recurrent memory in its old row.

    https://github.com/huggingface/transformers/issues/46612
    """

    def select(model: PrizmaLM, state: Any, rows: Tensor) -> Any:
        after = PrizmaLM.select(model, state, rows)
        if len(rows) != len(state.blocks[0].memory):
            return after
        pairs = zip(state.blocks, after.blocks, strict=True)
        return after._replace(blocks=tuple(new._replace(memory=old.memory) for old, new in pairs))

    return mutate(PrizmaLM, select=select)


@entry("prizma.serving.select")
def dropping_rows_truncates_conv_history() -> Operations:
    """When `select` shrinks a batch, the convolution's history is cut short, not gathered."""

    def select(model: PrizmaLM, state: Any, rows: Tensor) -> Any:
        after = PrizmaLM.select(model, state, rows)
        if len(rows) >= len(state.blocks[0].memory):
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

    def extend_padded(model: PrizmaLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, after = PrizmaLM.extend_padded(model, tokens, mask, state)
        pads = mask.flip(1).int().argmax(1).tolist()
        histories = (pushed(block.conv_history, pads) for block in after.blocks)
        return logits, with_parts(after, "conv_history", histories)

    return mutate(PrizmaLM, extend_padded=extend_padded)


@entry("prizma.serving.select")
def reorder_overwrites_earlier_row_tiles() -> Operations:
    """A `select` that keeps the row count moves memories in place, 16 rows at a time."""

    def select(self: PrizmaLM, state: PrizmaState, rows: Tensor) -> PrizmaState:
        taken = PrizmaLM.select(self, state, rows)
        if len(rows) != len(state.blocks[0].memory):
            return taken
        sources = torch.arange(len(rows))
        for start in range(0, len(rows), 16):
            sources[start : start + 16] = sources[rows[start : start + 16]]
        pairs = zip(taken.blocks, state.blocks, strict=True)
        blocks = tuple(new._replace(memory=old.memory[sources]) for new, old in pairs)
        return taken._replace(blocks=blocks)

    return mutate(PrizmaLM, select=select)


@entry("prizma.serving.padded")
def tile_of_pads_clears_conv_history() -> Operations:
    """The last tile of 64 columns stores the conv history: zeros, where it holds only pads."""

    def extend_padded(self: PrizmaLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, state = PrizmaLM.extend_padded(self, tokens, mask, state)
        stored = mask[:, (mask.shape[1] - 1) // 64 * 64 :].any(1)[:, None, None]
        histories = (block.conv_history * stored for block in state.blocks)
        return logits, with_parts(state, "conv_history", histories)

    return mutate(PrizmaLM, extend_padded=extend_padded)
