"""Faults in how the editor arrives at a proposal."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.prisme.backbone import clamped_attend
from evidence.mutants.tools import Function, changed, mutate, untraced, with_attribute
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.editor import Editor, SlotAttention, Snapshot
from seqconform.impls.reference.prisme.layers import Cache, causal_mask
from seqconform.spec.prisme.config import BUDGET_CAP, SLOTS
from seqconform.spec.prisme.operations import EDIT, MODEL


def _repeated(count: int) -> Any:
    def propose(self: Editor, x: Tensor, slots: Tensor, bank: Cache, visible: Tensor) -> Tensor:
        for _ in range(count):
            x = self.block(x, bank, visible, self.snapshot(slots))
        return x

    return changed(Editor, propose=propose)


@entry("prisme.editor.blocks")
def one_block() -> Operations:
    """The shared block runs once."""
    return mutate(_repeated(1), EDIT, MODEL)


@entry("prisme.model.correction")
def three_blocks_in_model() -> Operations:
    """The shared block runs three times, in a model that offers no part and no trace."""
    return untraced(_repeated(3))


@entry("prisme.editor.blocks")
def snapshot_without_norm() -> Operations:
    """The slots' keys and values are projected without the norm."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        snapshot=lambda self, slots: (self.slot_attn.k_proj(slots), self.slot_attn.v_proj(slots)),
    )


def _context(alter: Function) -> Any:
    """`alter(config, step/R, remaining/R, k/2)` gives the three features."""

    def context(self: Editor, actions: Tensor, step: int) -> Tensor:
        return torch.stack(alter(self.config, *Editor.context(self, actions, step).unbind(-1)), -1)

    return changed(Editor, context=context)


@entry("prisme.editor.context")
def whole_size_in_context() -> Operations:
    """The context holds k, not k/2."""
    return mutate(_context(lambda _, step, left, size: (step, left, 2 * size)), EDIT, MODEL)


@entry("prisme.editor.progress")
def remaining_from_cap() -> Operations:
    """The editor counts the remaining edits from 8, whatever the budget."""
    return mutate(_context(lambda _, step, left, size: (step, 1 - step, size)), EDIT, MODEL)


@entry("prisme.model.equations")
def step_over_budget_in_model() -> Operations:
    """The editor divides the step by the budget, in a model that offers no part and no trace."""
    return untraced(
        _context(lambda config, step, *rest: (step * BUDGET_CAP / config.max_budget, *rest))
    )


def _mask(alter: Callable[[Tensor, int], Tensor]) -> Any:
    """`alter(mask, start)` gives the bank's mask for positions from `start` on."""
    return changed(
        Editor,
        visible=lambda self, length, banked, device: alter(
            causal_mask(length, banked, device), banked - length
        ),
    )


@entry("prisme.editor.causal-bank")
def strict_bank_mask() -> Operations:
    """A position does not read its own row of the bank, unless it is the first."""

    def alter(mask: Tensor, start: int) -> Tensor:
        return mask.tril(start - 1) | (torch.arange(mask.shape[1], device=mask.device) == 0)

    return mutate(_mask(alter), EDIT, MODEL)


@entry("prisme.editor.causal-bank", "prisme.model.causal")
def unmasked_bank() -> Operations:
    """Every position reads the whole bank."""
    return mutate(_mask(lambda mask, _: torch.ones_like(mask)), EDIT, MODEL)


@entry("prisme.cache.split")
def bank_mask_at_first_key() -> Operations:
    """With several queries, the bank's mask is aligned with the first key and not the last."""
    return untraced(_mask(lambda mask, _: mask.tril() if len(mask) > 1 else mask))


@entry("prisme.editor.equations")
def bank_window() -> Operations:
    """The editor reads only the last 128 rows of the bank."""
    return mutate(_mask(lambda mask, start: mask.triu(start - 127)), EDIT, MODEL)


@entry("prisme.model.equations")
def bank_window_in_model() -> Operations:
    """The editor reads only the last 128 rows of the bank, in a model that offers no part."""
    return mutate(_mask(lambda mask, start: mask.triu(start - 127)))


@entry("prisme.editor.own-slots")
def first_rows_bank() -> Operations:
    """Every row of a batch reads the first row's keys."""

    def forward(self: Editor, slots: Tensor, keys: Tensor, *others: Any, **packed: Any) -> Tensor:
        return Editor.forward(self, slots, keys[:1].expand_as(keys), *others, **packed)

    return mutate(Editor, EDIT, MODEL, forward=forward)


@entry("prisme.editor.own-slots")
def size_of_largest_action() -> Operations:
    """k in the context is that of the largest action in the call."""
    return mutate(
        _context(lambda _, step, left, size: (step, left, size.max().expand_as(size))), EDIT, MODEL
    )


@entry("prisme.editor.equations")
def single_head_cross_attention() -> Operations:
    """Attention to the bank has one head."""
    return mutate(with_attribute(Editor, "cross_attn", "heads", 1), EDIT, MODEL)


@entry("prisme.editor.large-scores")
def slot_scores_clamped() -> Operations:
    """The softmax over the slots avoids overflow by clamping its scores."""

    def forward(self: SlotAttention, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.o_proj(clamped_attend(self.q_proj(x), keys, values, self.heads))

    clamping = changed(SlotAttention, forward=forward)
    return mutate(with_attribute(Editor, "slot_attn", "__class__", clamping), EDIT, MODEL)


@entry("prisme.editor.equations")
def slot_norm_epsilon() -> Operations:
    """The slots' norm has the epsilon 1e-5."""
    return mutate(with_attribute(Editor, "slot_norm", "eps", 1e-5), EDIT, MODEL)


@entry("prisme.editor.equations")
def cross_norm_epsilon() -> Operations:
    """The norm before the cross-attention has the epsilon 1e-5."""
    return mutate(with_attribute(Editor, "cross_norm", "eps", 1e-5), EDIT, MODEL)


@entry("prisme.editor.equations")
def editor_mlp_epsilon() -> Operations:
    """The norm before the editor's SwiGLU has the epsilon 1e-5."""
    return mutate(with_attribute(Editor, "mlp_norm", "eps", 1e-5), EDIT, MODEL)


@entry("prisme.editor.snapshot", "prisme.editor.pair-order")
def sequential_pair() -> Operations:
    """A pair's second member reads the slots after the first has been written."""

    def edit(
        self: Editor, slots: Tensor, bank: Cache, visible: Tensor, actions: Tensor, step: int
    ) -> Tensor:
        second = catalog.members(actions)[..., 1:] == torch.arange(SLOTS, device=slots.device)
        second = (second & (catalog.sizes(actions) == 2)[..., None])[..., None]
        halfway = torch.where(second, slots, Editor.edit(self, slots, bank, visible, actions, step))
        return torch.where(
            second, Editor.edit(self, halfway, bank, visible, actions, step), halfway
        )

    return mutate(Editor, EDIT, MODEL, edit=edit)


@entry("prisme.model.equations")
def stated_slots_read_before_bank() -> Operations:
    """An editor block attends to the slots first, in a Transformer decoder's order."""

    def block(self: Editor, x: Tensor, bank: Cache, visible: Tensor, snapshot: Snapshot) -> Tensor:
        x = x + self.slot_attn(self.slot_norm(x), *snapshot)
        x = x + self.cross_attn(self.cross_norm(x), bank, visible)
        return x + self.mlp(self.mlp_norm(x))

    return mutate(Editor, block=block)


@entry("prisme.model.equations")
def editor_epsilon_in_model() -> Operations:
    """The slots' norm has the epsilon 1e-5."""
    return mutate(with_attribute(Editor, "slot_norm", "eps", 1e-5))
