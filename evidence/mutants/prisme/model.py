"""Faults in how the model joins its parts."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Function, after_init, changed, mutate, untraced, wrap
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState, Trace
from seqconform.spec.prisme.config import BUDGET_CAP
from seqconform.spec.prisme.operations import MODEL


@entry("prisme.model.correction")
def correction_after_norm() -> Operations:
    """Δ is added behind the final norm."""

    def run(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        if self.config.max_budget == 0:
            return PrismeLM.run(self, tokens, state)
        hidden, layers = self.backbone.advance(tokens, state.layers)
        corrected, trace, bank = self.workspace(hidden, state.bank)
        normed = self.backbone.norm(hidden) + (corrected - hidden)
        return F.linear(normed, self.backbone.embed_tokens.weight), trace, PrismeState(layers, bank)

    return mutate(PrismeLM, run=run)


def bank_input(alter: Function) -> Any:
    """The bank reads `alter(model, H)`."""

    def hook(self: PrismeLM) -> None:
        self.bank.register_forward_pre_hook(lambda _, inputs: alter(self, inputs[0]))

    return after_init(PrismeLM, hook)


@entry("prisme.model.correction")
def bank_after_final_norm() -> Operations:
    """The bank reads the stream behind the backbone's final norm."""
    return mutate(bank_input(lambda self, hidden: self.backbone.norm(hidden)))


@entry("prisme.model.fresh-slots")
def slots_carried_over() -> Operations:
    """A position starts from slots that hold a little of the previous position's z."""
    return mutate(
        Bank, first_slots=lambda self, z: Bank.first_slots(self, z + 0.01 * F.pad(z, (0, 0, 1, -1)))
    )


_RESUMING = changed(PrismeLM, next_actions=lambda self, decision, stopped: decision.actions)


@entry("prisme.model.stop-absorbing")
def stop_not_absorbing() -> Operations:
    """A position that has stopped may edit again, as long as another keeps the loop going."""
    return mutate(_RESUMING)


@entry("prisme.model.no-resuming")
def stop_not_absorbing_untraced() -> Operations:
    """A position that has stopped may edit again, in a model that shows no trace."""
    return untraced(_RESUMING)


@entry("prisme.model.batch")
def stop_with_first_row() -> Operations:
    """When the first row stops at a position, so do the others."""
    return mutate(
        PrismeLM,
        next_actions=lambda self, decision, stopped: PrismeLM.next_actions(
            self, decision, stopped | stopped[:1]
        ),
    )


@entry("prisme.model.budget")
def cap_of_seven() -> Operations:
    """The eighth edit is never made."""
    return untraced(PrismeLM, steps=lambda self: range(min(self.config.max_budget, BUDGET_CAP - 1)))


@entry("prisme.model.budget")
def budget_is_a_switch() -> Operations:
    """Any budget above 0 allows eight edits."""
    return mutate(PrismeLM, steps=lambda self: range(BUDGET_CAP))


def _first_slots_for(part: str, index: int) -> Any:
    """The part's argument `index`, its slots, stays what it was at step 0."""

    def hook(self: PrismeLM) -> None:
        first: list[Tensor] = []

        def keep(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            if inputs[-1] == 0:
                first[:] = [inputs[index]]
            return (*inputs[:index], first[0], *inputs[index + 1 :])

        self.get_submodule(part).register_forward_pre_hook(keep)

    return after_init(PrismeLM, hook)


@entry("prisme.model.correction")
def controller_sees_first_slots() -> Operations:
    """The controller values S0 at every step."""
    return untraced(_first_slots_for("controller", 1))


@entry("prisme.model.correction")
def edits_do_not_accumulate() -> Operations:
    """Every edit starts again from S0."""
    return mutate(_first_slots_for("editor", 0))


def traced(alter: Callable[[Trace], Trace]) -> Any:
    def advance(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        logits, trace, state = PrismeLM.advance(self, tokens, state)
        return logits, alter(trace), state

    return changed(PrismeLM, advance=advance)


@entry("prisme.model.budget")
def trace_hides_last_edit() -> Operations:
    """The trace shows STOP in place of the eighth edit."""
    return mutate(
        traced(
            lambda trace: Trace(
                F.pad(trace.actions[..., :-1], (0, 1), value=STOP),
                F.pad(trace.values[..., :-1], (0, 1)),
            )
        )
    )


@entry("prisme.model.bad-config")
def budget_clamped() -> Operations:
    """A budget above 8 is lowered to 8 without a word."""
    return wrap(
        MODEL,
        lambda c: c.run(config={**c.config, "max_budget": min(c.config["max_budget"], BUDGET_CAP)}),
    )


@entry("prisme.model.bad-token")
def step_clamps_tokens() -> Operations:
    """`step` alone clamps a token into the vocabulary."""
    return mutate(
        PrismeLM,
        step=lambda self, tokens, state: PrismeLM.step(
            self, tokens.clamp(0, self.config.vocab - 1), state
        ),
    )
