"""Pads that are forgotten, or remembered from another call."""

import torch
from torch import Tensor

from evidence.variants.lm.generating import Generating
from evidence.variants.lm.hybrid import State
from evidence.variants.lm.listing import listed


@listed("lm.forward.left-padded")
class MaskCachedByShape(Generating):
    """`forward_padded` keeps its last mask for as long as the shape stays the same."""

    mask: Tensor | None = None

    def forward_padded(self, tokens: Tensor, mask: Tensor) -> Tensor:
        if self.mask is None or self.mask.shape != mask.shape:
            self.mask = mask
        return super().forward_padded(tokens, self.mask)


@listed("lm.serving.mixed")
class ReloadRenumbersPositions(Generating):
    """A saved state has no positions, so that loading it turns its pads into tokens."""

    def reload_state(self, state: State) -> State:
        state = super().reload_state(state)
        state.positions = torch.arange(state.positions.shape[1]).expand_as(state.positions)
        return state
