"""Faults in the bypass: where no edit is made, the logits must be the backbone's."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import changed, mutate, with_config
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.spec.prisme.config import BUDGET_CAP


@entry("prisme.bypass.budget-zero")
def zero_budget_means_default() -> Operations:
    """A budget of 0 is taken as unset, and replaced by 8."""
    return mutate(with_config(PrismeLM, max_budget=lambda config: config.max_budget or BUDGET_CAP))


@entry("prisme.bypass.no-slots")
def slots_at_budget_zero() -> Operations:
    """The bank and the slots are made before the budget is looked at."""

    def advance(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        if self.config.max_budget == 0:
            self.bank(self.backbone.advance(tokens, state.layers)[0])
        return PrismeLM.advance(self, tokens, state)

    return mutate(PrismeLM, advance=advance)


@entry("prisme.bypass.no-edit")
def readout_without_edits() -> Operations:
    """Positions without edits get the readout too, whose two reads round differently."""

    def forward(self: Readout, z: Tensor, initial: Tensor, final: Tensor) -> Tensor:
        query = self.q_proj(z)
        return self.out_proj(self.read(query, final) - self.read(query, initial.flip(-2)))

    return mutate(
        PrismeLM,
        readout_type=changed(Readout, forward=forward),
        corrected=lambda self, hidden, correction, _: hidden + correction,
    )


@entry("prisme.bypass.zero-output")
def edited_rows_rounded_differently() -> Operations:
    """An edited position's hidden state is divided by 3 and multiplied back."""
    return mutate(
        PrismeLM,
        corrected=lambda self, hidden, correction, trace: torch.where(
            trace.edited[..., None], (hidden + correction) / 3 * 3, hidden
        ),
    )


@entry("prisme.bypass.no-edit")
def step_bypass_inexact() -> Operations:
    """With a budget, `step` alone rounds the logits of a position without edits differently."""

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        logits, state = PrismeLM.step(self, tokens, state)
        return logits / 3 * 3 if self.config.max_budget else logits, state

    return mutate(PrismeLM, step=step)


@entry("prisme.bypass.no-slots")
def step_slots_at_budget_zero() -> Operations:
    """`extend` and `step` make the slots before they look at the budget."""

    def extend(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        if self.config.max_budget == 0:
            self.bank(self.backbone.advance(tokens, state.layers)[0])
        return PrismeLM.extend(self, tokens, state)

    return mutate(PrismeLM, extend=extend)
