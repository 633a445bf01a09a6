"""What the faults in several files of this folder are built from."""

from typing import Any

from torch import Tensor

from evidence.mutants.tools import Function, changed
from seqconform.impls.reference.prisme.controller import Decision
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState

Advanced = tuple[Tensor, PrismeState]


def stopping(where: Function) -> Any:
    """Positions in the mask `where(stopped)` [B,T] stop, whatever the controller says."""

    def next_actions(self: PrismeLM, decision: Decision, stopped: Tensor) -> Tensor:
        return PrismeLM.next_actions(self, decision, stopped | where(stopped))

    return changed(PrismeLM, next_actions=next_actions)
