"""Where a call's tokens lie, when its rows may be at different positions or end in pads.

Such a call is packed: its real tokens go through the model end to end, as one row [1,N], so a layer
that treats each token alone never meets a pad. A layer that mixes tokens unpacks them to [B,T].
"""

from collections.abc import Iterable

import torch
from torch import Tensor

# How many tokens the rows have consumed: one number if they are level, and else one for each row.
Position = int | tuple[int, ...]
# The position of a call's first token, or in a packed call that of each token, [N].
Start = int | Tensor


def position_of(counts: Iterable[int]) -> Position:
    counts = tuple(counts)
    return counts[0] if min(counts) == max(counts) else counts


def of_each_row(position: Position, batch: int) -> tuple[int, ...]:
    if not isinstance(position, tuple):
        return (position,) * batch
    if len(position) != batch or min(position) < 0:
        raise ValueError(f"state must count the tokens of {batch} rows, but has {position}")
    return position


def of_rows(position: Position, rows: Tensor) -> Position:
    """The position of the batch that is made of `rows`."""
    if not isinstance(position, tuple):
        return position
    return position_of(position[row] for row in rows.tolist())


def furthest(position: Position) -> int:
    return max(position) if isinstance(position, tuple) else position


def token_positions(start: Start, length: int, device: torch.device) -> Tensor:
    """[length]: the position of each of a call's tokens."""
    if isinstance(start, Tensor):
        return start
    return torch.arange(start, start + length, device=device)


class Layout:
    """Level rows without pads. They stay [B,T] throughout, so its methods change nothing."""

    padded = False

    def pack(self, x: Tensor) -> Tensor:
        """[B,T,...] as the layers take it that treat each token alone."""
        return x

    def unpack(self, x: Tensor, axis: int = 1) -> Tensor:
        """The reverse, with zeros at the pads. `axis` is that of the tokens."""
        return x

    def fill_pads(self, x: Tensor, value: float) -> Tensor:
        """x [B,H,T,...] with `value` at the pads."""
        return x

    def newest(self, x: Tensor, count: int) -> Tensor:
        """The `count` entries of x [B,H,P+T,D] that end at each row's last real token.

        The first P entries are from earlier calls. Zeros stand for any that would come before them.
        """
        return x[:, :, x.shape[2] - count :]


LEVEL = Layout()


class Packing(Layout):
    """Rows [B,T] that start at `position`. Each has its real tokens first, and then any pads.

    `remaining` is a state's: how many real tokens each row has left, or () if all are real.
    """

    def __init__(self, tokens: Tensor, position: Position, remaining: tuple[int, ...]) -> None:
        (batch, width), device = tokens.shape, tokens.device
        self.before = of_each_row(position, batch)
        left = of_each_row(remaining or width, batch)
        self.counts = tuple(min(each, width) for each in left)  # of each row's real tokens
        self.padded = min(self.counts) < width
        self.level = not isinstance(position, tuple)  # before the call
        self.after = position_of(map(sum, zip(self.before, self.counts, strict=True)))
        self.remaining = tuple(max(each - width, 0) for each in remaining)

        # The same as tensors, which are all that a compiled layer reads: numbers would be its
        # graph's constants.
        self.starts = torch.tensor(self.before, device=device)  # [B]
        self.lengths = torch.tensor(self.counts, device=device)  # [B]
        columns = torch.arange(width, device=device)
        self.real = columns < self.lengths[:, None]  # [B,T]
        self.grid = self.starts[:, None] + columns  # [B,T]: the positions
        self.places = self.real.flatten().nonzero()[:, 0] if self.padded else None  # [N], in B·T

    @classmethod
    def of(cls, tokens: Tensor, position: Position, remaining: tuple[int, ...]) -> "Packing | None":
        """None for level rows without pads."""
        needed = remaining or isinstance(position, tuple)
        return cls(tokens, position, remaining) if needed else None

    @property
    def positions(self) -> Tensor:
        """[N]: of the real tokens."""
        return self.pack(self.grid)[0]

    def pack(self, x: Tensor) -> Tensor:
        flat = x.flatten(0, 1)
        return (flat if self.places is None else flat.index_select(0, self.places))[None]

    def unpack(self, x: Tensor, axis: int = 1) -> Tensor:
        flat = x.movedim(axis, 1).squeeze(0)
        if self.places is not None:
            zeros = flat.new_zeros(self.real.numel(), *flat.shape[1:])
            flat = zeros.index_copy_(0, self.places, flat)
        return flat.unflatten(0, self.real.shape).movedim(1, axis)

    def fill_pads(self, x: Tensor, value: float) -> Tensor:
        real = self.real.view(len(x), 1, -1, *(1,) * (x.ndim - 3))
        return torch.where(real, x, value) if self.padded else x

    def newest(self, x: Tensor, count: int) -> Tensor:
        ends = x.shape[2] - self.real.shape[1] + self.lengths
        wanted = (ends[:, None] + torch.arange(-count, 0, device=x.device))[:, None, :, None]
        taken = x.gather(2, wanted.clamp(min=0).expand(-1, x.shape[1], -1, x.shape[3]))
        return taken.masked_fill(wanted < 0, 0)
