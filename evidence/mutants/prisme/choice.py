"""Faults in the choice between the edits and STOP."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.prisme.shared import stopping
from evidence.mutants.tools import changed, mutate, untraced
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.controller import Controller, Decision
from seqconform.impls.reference.prisme.model import PrismeLM
from seqconform.spec.prisme.operations import CONTROLLER, MODEL


@entry("prisme.controller.stop-value")
def stop_slightly_positive() -> Operations:
    """Q(STOP) is 1e-9, to win its ties."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        with_stop=lambda self, values: F.pad(values, (0, 1), value=1e-9),
    )


def _threshold(least: float) -> Any:
    return changed(
        Controller,
        choose=lambda self, values: Controller.choose(self, values).masked_fill(
            values.amax(-1) <= least, STOP
        ),
    )


@entry("prisme.controller.stop-tie")
def stop_margin() -> Operations:
    """An edit needs a Q above 1e-6."""
    return mutate(_threshold(1e-6), CONTROLLER, MODEL)


@entry("prisme.model.trace")
def stop_margin_in_model() -> Operations:
    """An edit needs a Q above 0.01, in a model that offers no part."""
    return mutate(_threshold(0.01))


_PLAIN_ARGMAX = changed(Controller, choose=lambda self, values: values.argmax(-1))


@entry("prisme.controller.stop-tie")
def edit_wins_tie() -> Operations:
    """A plain argmax takes an edit whose Q is exactly 0."""
    return mutate(_PLAIN_ARGMAX, CONTROLLER, MODEL)


@entry("prisme.controller.greedy")
def last_pair_never_chosen() -> Operations:
    """The argmax stops one action short."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        choose=lambda self, values: Controller.choose(self, values[..., : STOP - 1]),
    )


@entry("prisme.controller.edit-tie")
def last_among_equals() -> Operations:
    """The highest id wins a tie between edits."""

    def choose(self: Controller, values: Tensor) -> Tensor:
        best, from_end = values[..., :STOP].flip(-1).max(-1)
        return torch.where(best > 0, STOP - 1 - from_end, STOP)

    return mutate(Controller, CONTROLLER, MODEL, choose=choose)


@entry("prisme.model.stop-tie", slow=True)
def one_argmax_over_all_actions_edits_at_a_tie() -> Operations:
    """STOP is the last entry of a single argmax, so an edit whose Q is exactly 0 beats it."""

    def choose(self: Controller, values: Tensor) -> Tensor:
        return values.argmax(-1)

    return mutate(Controller, choose=choose)


@entry("prisme.model.edit-tie")
def decoding_breaks_ties_upwards() -> Operations:
    """For a single token, an exact tie between the best edits goes to the highest id."""

    def choose(self: Controller, values: Tensor) -> Tensor:
        if values.shape[1] > 1:
            return Controller.choose(self, values)
        best, from_last = values[..., :STOP].flip(-1).max(-1)
        return torch.where(best > 0, STOP - 1 - from_last, STOP)

    return mutate(Controller, choose=choose)


@entry("prisme.model.equations")
def stragglers_dropped() -> Operations:
    """The loop ends once fewer than 1 in 32 positions are still editing."""
    return untraced(stopping(lambda stopped: 32 * (~stopped).sum() < stopped.numel()))


@entry("prisme.model.equations")
def repeat_means_stop() -> Operations:
    """A position that chooses the same edit a third time in a row stops instead."""

    def deliberate(self: PrismeLM, *given: Any) -> Any:
        vars(self)["chosen"] = []
        return PrismeLM.deliberate(self, *given)

    def next_actions(self: Any, decision: Decision, stopped: Tensor) -> Tensor:
        self.chosen.append(decision.actions)
        if len(self.chosen) >= 3:
            stopped = stopped | (torch.stack(self.chosen[-3:]) == decision.actions).all(0)
        return PrismeLM.next_actions(self, decision, stopped)

    return untraced(PrismeLM, deliberate=deliberate, next_actions=next_actions)


@entry("prisme.model.stop-tie")
def stop_margin_untraced() -> Operations:
    """An edit needs a Q above 0.001."""
    return untraced(Controller, choose=lambda self, values: Controller.choose(self, values - 1e-3))


@entry("prisme.model.stop-tie")
def tie_at_zero_untraced() -> Operations:
    """A plain argmax takes an edit whose Q is exactly 0."""
    return untraced(Controller, choose=lambda self, values: values.argmax(-1))


@entry("prisme.model.stop-tie")
def decode_argmax_prefers_edit_to_stop() -> Operations:
    """One-token calls take a plain argmax over all 25, so an edit whose Q is exactly 0 is made."""

    def choose(self: Controller, values: Tensor) -> Tensor:
        return values.argmax(-1) if values.shape[1] == 1 else Controller.choose(self, values)

    return mutate(Controller, choose=choose)
