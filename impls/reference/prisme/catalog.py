"""The action catalog as tensors."""

import torch
from torch import Tensor

from seqconform.spec.prisme.actions import MEMBERS, STOP

EDITS = STOP  # the ids below STOP


def members(actions: Tensor) -> Tensor:
    """[...,2]: the first and last slot of each action, which are one for a single. 0 for STOP."""
    table = [(slots[0], slots[-1]) if slots else (0, 0) for slots in MEMBERS]
    return torch.tensor(table, device=actions.device)[actions]


def sizes(actions: Tensor) -> Tensor:
    """k: how many slots each action writes."""
    return torch.tensor([len(slots) for slots in MEMBERS], device=actions.device)[actions]


def all_edits(device: torch.device) -> Tensor:
    return torch.arange(EDITS, device=device)
