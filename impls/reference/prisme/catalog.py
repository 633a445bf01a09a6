"""The action catalog: SINGLE_0 to SINGLE_15, then PAIR_0_1 to PAIR_14_15, then STOP."""

from typing import Any

import torch
from torch import Tensor

from seqconform.spec.prisme.config import EDITOR_BLOCKS, SLOTS, PrismeConfig

EDITS = SLOTS + SLOTS // 2
STOP = EDITS  # the id after the last edit's


def sizes(actions: Tensor) -> Tensor:
    """k: how many slots each action writes."""
    return torch.where(actions == STOP, 0, torch.where(actions < SLOTS, 1, 2))


def members(actions: Tensor) -> Tensor:
    """[...,2]: the first and last slot of each action, which are one for a single. 0 for STOP."""
    first = torch.where(actions < SLOTS, actions, 2 * (actions - SLOTS))
    both = torch.stack([first, first + sizes(actions) - 1], -1)
    return both.masked_fill((actions == STOP)[..., None], 0)


def all_edits(device: torch.device) -> Tensor:
    return torch.arange(EDITS, device=device)


def cost(config: PrismeConfig, size: Any, position: Any) -> Any:
    """c(a): the multiply-adds of an edit of `size` slots, over the backbone's for the same token.

    `position` counts from 0. Both may be tensors or NumPy arrays.
    """
    d, w, prefix = config.d_model, config.workspace_width, position + 1

    def attention(width: int, keys: Any) -> Any:
        """The query and output projections, the scores and the weighted sum, for one query."""
        return 2 * width * width + 2 * width * keys

    keys_and_values = 2 * d * config.n_kv_heads * config.head_dim
    layer = keys_and_values + attention(d, prefix) + 3 * d * config.d_ff
    backbone = config.n_layers * layer + d * config.vocab

    block = attention(w, prefix) + attention(w, SLOTS) + 3 * w * config.workspace_ff
    context, gate = 3 * w, 2 * w
    snapshot = SLOTS * 2 * w * w  # the slots' keys and values, which all blocks and members share
    return (snapshot + size * (context + EDITOR_BLOCKS * block + gate)) / backbone
