"""Whole models that contradict what the document states, under every reading of it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, with_config
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.editor import Editor, Snapshot
from seqconform.impls.reference.prisme.layers import Cache, attend
from seqconform.impls.reference.prisme.readout import Readout


@entry("prisme.model.cost")
def model_without_cost() -> Operations:
    """The model's Q has no cost term."""
    return mutate(with_config(Controller, cost_weight=0.0))


@entry("prisme.model.cost")
def model_with_learned_cost() -> Operations:
    """The model's Q charges the predicted cost ĉ in place of the analytic one."""
    return mutate(
        Controller, values=lambda self, heads, _: Controller.values(self, heads, heads[..., 1])
    )


@entry("prisme.model.equations")
def stated_slots_read_before_bank() -> Operations:
    """An editor block attends to the slots first, in a Transformer decoder's order."""

    def block(self: Editor, x: Tensor, bank: Cache, visible: Tensor, snapshot: Snapshot) -> Tensor:
        x = x + self.slot_attn(self.slot_norm(x), *snapshot)
        x = x + self.cross_attn(self.cross_norm(x), bank, visible)
        return x + self.mlp(self.mlp_norm(x))

    return mutate(Editor, block=block)


@entry("prisme.model.equations")
def stated_change_measured_from_query() -> Operations:
    """δ is the proposal less the query, which includes the context, and not less the slot."""

    def edit(
        self: Editor, slots: Tensor, bank: Cache, visible: Tensor, actions: Tensor, step: int
    ) -> Tensor:
        old = slots.take_along_dim(catalog.members(actions)[..., None], dim=-2)  # [B,T,2,w]
        x = old + self.ctx_proj(self.context(actions, step).to(old.dtype))[..., None, :]
        proposed = self.propose(x, slots, bank, visible)
        new = old + self.strength(old, proposed) * self.clipped(proposed - x)
        return self.scatter(slots, new, actions)

    return mutate(Editor, edit=edit)


@entry("prisme.model.equations")
def stated_clip_by_length() -> Operations:
    """The clip bounds the Euclidean length of δ, as gradient clipping does, and not its RMS."""
    return mutate(Editor, magnitude=lambda self, d: Editor.magnitude(self, d) * d.shape[-1] ** 0.5)


@entry("prisme.model.equations")
def stated_size_added_after_activation() -> Operations:
    """The controller adds the embedding of k to h_a after the SiLU."""

    def action_features(self: Controller, state: Tensor, slots: Tensor) -> Tensor:
        size = self.size_embed(catalog.sizes(catalog.all_edits(slots.device)) - 1)
        return F.silu(state[..., None, :] + self.slot_proj(self.pooled(slots))) + size

    return mutate(Controller, action_features=action_features)


@entry("prisme.model.equations")
def stated_readout_averages_keys() -> Operations:
    """The readout averages the projected slots W_k S, and not the slots."""

    def read(self: Readout, query: Tensor, slots: Tensor) -> Tensor:
        keys = self.k_proj(slots)
        return attend(query[..., None, :], keys, keys, heads=1)[..., 0, :]

    return mutate(Readout, read=read)


@entry("prisme.cache.equations")
def stated_step_banks_its_token_late() -> Operations:
    """A decoded token's edits read the bank as it was before that token, unless it was empty."""

    def visible(self: Editor, length: int, banked: int, device: torch.device) -> Tensor:
        mask = Editor.visible(self, length, banked, device)
        if length == 1 and banked > 1:
            mask[0, -1] = False
        return mask

    return mutate(Editor, visible=visible)
