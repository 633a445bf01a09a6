"""Faults in the clip, the gate and the scatter."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, untraced, with_config, with_output
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.spec.prisme.config import SLOTS
from seqconform.spec.prisme.operations import EDIT, MODEL


@entry("prisme.editor.catalog")
def pairs_eight_apart() -> Operations:
    """Pair p writes the slots p and p + 8."""

    def edit(
        self: Editor, slots: Tensor, bank: Cache, visible: Tensor, actions: Tensor, step: int
    ) -> Tensor:
        order = torch.arange(SLOTS, device=slots.device).view(2, -1).T.flatten()
        apart = Editor.edit(self, slots[..., order, :], bank, visible, actions, step)
        right = Editor.edit(self, slots, bank, visible, actions, step)
        paired = (catalog.sizes(actions) == 2)[..., None, None]
        return torch.where(paired, apart[..., order.argsort(), :], right)

    return mutate(Editor, EDIT, MODEL, edit=edit)


@entry("prisme.editor.catalog", "prisme.editor.untouched")
def stop_writes_first_slot() -> Operations:
    """STOP is clamped to a valid index, and so writes slot 0."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        scatter=lambda self, slots, new, actions: Editor.scatter(self, slots, new, actions % STOP),
    )


@entry("prisme.editor.untouched")
def blended_scatter() -> Operations:
    """The write blends with a one-hot mask, which turns −0.0 into 0.0."""

    def scatter(self: Editor, slots: Tensor, new: Tensor, actions: Tensor) -> Tensor:
        blank = torch.zeros_like(slots)
        mask = Editor.scatter(self, blank, torch.ones_like(new), actions)
        return slots * (1 - mask) + Editor.scatter(self, blank, new, actions)

    return mutate(Editor, EDIT, MODEL, scatter=scatter)


@entry("prisme.editor.clip", "prisme.editor.bounded")
def no_clip() -> Operations:
    """The change is never clipped."""
    return mutate(Editor, EDIT, MODEL, clipped=lambda self, change: change)


@entry("prisme.editor.clip")
def always_rescaled() -> Operations:
    """A small change is scaled up to c."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        clipped=lambda self, change: change * self.config.clip / self.magnitude(change),
    )


@entry("prisme.editor.clip")
def joint_clip() -> Operations:
    """A pair is clipped by the RMS of both members together."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        magnitude=lambda self, change: Editor.magnitude(self, change.flatten(-2))[..., None],
    )


@entry("prisme.editor.clip")
def default_clip() -> Operations:
    """c is 1 whatever the config says."""
    return mutate(with_config(Editor, clip=1.0), EDIT, MODEL)


@entry("prisme.model.correction")
def default_clip_in_model() -> Operations:
    """c is 1 whatever the config says, in a model that offers no part and no trace."""
    return untraced(with_config(Editor, clip=1.0))


def rms(change: Tensor) -> Tensor:
    return change.square().mean(-1, keepdim=True).sqrt()


@entry("prisme.editor.clip-epsilon")
def clip_epsilon_under_root() -> Operations:
    """The clip adds its ε to the mean square, as a norm does."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        magnitude=lambda self, change: (change.square().mean(-1, keepdim=True) + 1e-6).sqrt(),
    )


@entry("prisme.editor.clip-epsilon")
def small_clip_epsilon() -> Operations:
    """The clip's ε is 1e-8."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        magnitude=lambda self, change: (
            change.square().mean(-1, keepdim=True).clamp(min=1e-16).sqrt()
        ),
    )


@entry("prisme.editor.zero-change")
def clip_by_direction() -> Operations:
    """The clip divides the change by its RMS with no ε, which gives NaN at δ = 0."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        clipped=lambda self, change: change / rms(change) * rms(change).clamp(max=self.config.clip),
    )


@entry("prisme.editor.gate")
def gate_inputs_swapped() -> Operations:
    """The gate reads [proposal; slot]."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        strength=lambda self, old, proposed: Editor.strength(self, proposed, old),
    )


@entry("prisme.editor.gate")
def gate_reads_clipped_proposal() -> Operations:
    """The gate reads the proposal after the clip."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        strength=lambda self, old, proposed: Editor.strength(
            self, old, old + self.clipped(proposed - old)
        ),
    )


@entry("prisme.editor.gate")
def gate_before_clip() -> Operations:
    """The sigmoid scales the change before it is clipped."""

    def write(self: Editor, old: Tensor, proposed: Tensor) -> Tensor:
        opened = self.gate(torch.cat((old, proposed), -1)).sigmoid()
        return old + self.config.eta_max * self.clipped(opened * (proposed - old))

    return mutate(Editor, EDIT, MODEL, write=write)


@entry("prisme.editor.gate")
def gate_slightly_high() -> Operations:
    """η is 0.1% too large."""
    return mutate(with_config(Editor, eta_max=lambda config: config.eta_max * 1.001), EDIT, MODEL)


@entry("prisme.editor.gate")
def zero_gate_means_default() -> Operations:
    """η_max = 0 is taken as unset, and replaced by 0.25."""
    return mutate(with_config(Editor, eta_max=lambda config: config.eta_max or 0.25), EDIT, MODEL)


@entry("prisme.editor.gate")
def gate_logit_clamped() -> Operations:
    """The gate's logit is clamped to ±6, so it never quite closes or opens."""
    return mutate(with_output(Editor, "gate", lambda logit: logit.clamp(-6, 6)), EDIT, MODEL)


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
def gate_high_in_model() -> Operations:
    """η is 0.1% too large."""
    return untraced(with_config(Editor, eta_max=lambda config: config.eta_max * 1.001))
