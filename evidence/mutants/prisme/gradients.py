"""Faults in the backward pass alone."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.prisme.model import bank_input
from evidence.mutants.prisme.write import rms
from evidence.mutants.tools import mutate, untraced, with_attribute
from seqconform.impls.reference.prisme.backbone import Backbone
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import PrismeLM, Trace
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.spec.prisme.operations import BACKBONE, BANK, CONTROLLER, EDIT, MODEL, READOUT


@entry("prisme.backbone.gradient")
def head_without_gradient() -> Operations:
    """The tied matrix gets its gradient as an embedding, but not as the head."""
    return mutate(
        Backbone,
        BACKBONE,
        MODEL,
        head=lambda self, h: F.linear(self.norm(h), self.embed_tokens.weight.detach()),
    )


@entry("prisme.backbone.gradient")
def padding_token() -> Operations:
    """Token 0 is treated as padding, so looking it up gives its embedding no gradient."""
    return mutate(with_attribute(Backbone, "embed_tokens", "padding_idx", 0), BACKBONE, MODEL)


@entry("prisme.controller.gradient")
def sigma_detached() -> Operations:
    """Q passes no gradient to σ̂."""
    return mutate(
        Controller, CONTROLLER, MODEL, risk=lambda self, head: Controller.risk(self, head.detach())
    )


@entry("prisme.model.gradient")
def workspace_detached() -> Operations:
    """The workspace passes no gradient back to the backbone."""
    return mutate(bank_input(lambda self, hidden: hidden.detach()))


@entry("prisme.model.gradient")
def gradient_of_last_edit() -> Operations:
    """The slots are detached between edits."""

    def forward(self: Editor, slots: Tensor, *others: Any, **packed: Any) -> Tensor:
        return Editor.forward(self, slots.detach() if others[-1] else slots, *others, **packed)

    return mutate(Editor, forward=forward)


@entry("prisme.model.gradient")
def straight_through_controller() -> Operations:
    """The correction passes a gradient to the controller's gain."""

    def corrected(self: PrismeLM, hidden: Tensor, correction: Tensor, trace: Trace) -> Tensor:
        gain = self.controller.heads.bias[0].sigmoid()
        one = 1 + (gain - gain.detach())
        return PrismeLM.corrected(self, hidden, correction * one, trace)

    return mutate(PrismeLM, corrected=corrected)


@entry("prisme.model.first-gradient")
def zero_correction_skipped() -> Operations:
    """A correction of zero is not added, so U never leaves zero."""
    return mutate(
        PrismeLM,
        corrected=lambda self, hidden, correction, trace: (
            PrismeLM.corrected(self, hidden, correction, trace) if correction.any() else hidden
        ),
    )


@entry("prisme.editor.gradient")
def second_block_detached() -> Operations:
    """Only the first block passes a gradient to the bank."""

    def propose(self: Editor, x: Tensor, slots: Tensor, bank: Cache, visible: Tensor) -> Tensor:
        x = self.block(x, bank, visible, self.snapshot(slots))
        frozen = replace(bank, keys=bank.keys.detach(), values=bank.values.detach())
        return self.block(x, frozen, visible, self.snapshot(slots))

    return mutate(Editor, EDIT, MODEL, propose=propose)


@entry("prisme.editor.gradient", "prisme.model.gradient")
def snapshot_detached() -> Operations:
    """The snapshot is a detached copy."""
    return mutate(
        Editor, EDIT, MODEL, snapshot=lambda self, slots: Editor.snapshot(self, slots.detach())
    )


@entry("prisme.bank.gradient")
def slots_detached_from_summary() -> Operations:
    """No gradient flows from the first slots to z."""
    return mutate(Bank, BANK, MODEL, first_slots=lambda self, z: Bank.first_slots(self, z.detach()))


@entry("prisme.readout.gradient", "prisme.model.gradient")
def baseline_detached() -> Operations:
    """S0 is a constant in the read that is subtracted."""
    return mutate(
        Readout,
        READOUT,
        MODEL,
        forward=lambda self, z, initial, final: Readout.forward(self, z, initial.detach(), final),
    )


@entry("prisme.editor.zero-gradient")
def floor_outside_root() -> Operations:
    """The ε is applied after the root, whose gradient at δ = 0 is NaN."""
    return mutate(Editor, EDIT, MODEL, magnitude=lambda self, change: rms(change).clamp(min=1e-6))


@entry("prisme.editor.gradient")
def clip_factor_detached() -> Operations:
    """The clip's factor is a constant in the backward pass."""
    return mutate(
        Editor, EDIT, MODEL, magnitude=lambda self, change: Editor.magnitude(self, change.detach())
    )


@entry("prisme.model.gradient")
def clip_detached_in_model() -> Operations:
    """The clip's factor is a constant in the backward pass."""
    return untraced(Editor, magnitude=lambda self, change: Editor.magnitude(self, change.detach()))


@entry("prisme.model.gradient")
def seven_edits_when_training() -> Operations:
    """With gradients on, the eighth edit is skipped."""
    return mutate(
        PrismeLM,
        steps=lambda self: range(min(self.config.max_budget, 7 if torch.is_grad_enabled() else 8)),
    )
