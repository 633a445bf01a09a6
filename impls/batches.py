"""The masks of `extend_padded` and the rows of `select`, which all models treat alike."""

import torch
from torch import Tensor


def check_rows(rows: Tensor, batch: int) -> None:
    if not isinstance(rows, Tensor):
        raise TypeError(f"rows must be a tensor, not {type(rows).__name__}")
    if rows.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"rows must be int64 or int32, not {rows.dtype}")
    if rows.ndim != 1 or len(rows) == 0:
        raise ValueError(f"rows must have shape [count], at least 1, not {list(rows.shape)}")
    for extreme in map(int, torch.aminmax(rows)):
        if not 0 <= extreme < batch:
            raise ValueError(f"rows holds {extreme}, but the state has rows 0 to {batch - 1}")


def take_rows(tensor: Tensor, rows: Tensor, axis: int = 0) -> Tensor:
    return tensor.index_select(axis, rows.to(tensor.device))


def check_mask(name: str, mask: Tensor, shape: torch.Size, shape_name: str) -> None:
    if not isinstance(mask, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(mask).__name__}")
    if mask.dtype != torch.bool:
        raise TypeError(f"{name} must be bool, not {mask.dtype}")
    if mask.shape != shape:
        raise ValueError(f"{name} must have {shape_name}, {list(shape)}, not {list(mask.shape)}")


class RightPadded:
    """A padded batch with each row's real tokens moved to its front, and cut to the longest row.

    Its pads repeat their row's last token, so whatever the caller's pads held is gone.
    """

    def __init__(self, tokens: Tensor, mask: Tensor) -> None:
        check_mask("mask", mask, tokens.shape, "the shape of tokens")
        self._given = mask = mask.to(tokens.device)
        runs = mask[:, 0] + (mask[:, 1:] & ~mask[:, :-1]).sum(1)
        for row, count in enumerate(runs.tolist()):
            if count == 0:
                raise ValueError(f"row {row} of mask has no real token; drop that row with select")
            if count > 1:
                raise ValueError(f"row {row} of mask has a pad between two real tokens")
        self._firsts, lengths = mask.int().argmax(1, keepdim=True), mask.sum(1, keepdim=True)
        self.lengths = tuple(lengths[:, 0].tolist())
        columns = torch.arange(max(self.lengths), device=tokens.device)
        self.tokens = tokens.gather(1, self._firsts + columns.minimum(lengths - 1))
        self.mask = columns < lengths

    @property
    def has_pads(self) -> bool:
        return min(self.lengths) < max(self.lengths)

    def restored(self, x: Tensor) -> Tensor:
        """x [B,longest,...] in the columns that the tokens came from, with zeros at the pads."""
        (batch, width), longest = self._given.shape, x.shape[1]
        # Logits are large, and a copy can take a tenth of a training step.
        if torch.equal(self.mask, self._given) and not x.detach()[~self.mask].any():
            return x
        columns = (torch.arange(width, device=x.device) - self._firsts).clamp(0, longest - 1)
        sources = columns + longest * torch.arange(batch, device=x.device)[:, None]
        moved = x.flatten(0, 1).index_select(0, sources.flatten())
        pads = (~self._given).flatten().nonzero()[:, 0]
        return moved.index_fill_(0, pads, 0).unflatten(0, (batch, width))
