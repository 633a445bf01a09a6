"""How EOR tokens divide a row, and the order in which its cells can run."""

from enum import IntEnum
from typing import TypeAlias

from seqconform.spec.thretnet.geometry import LAYERS


class Region(IntEnum):
    PROMPT = 0
    REASONING = 1
    FINALIZATION = 2


MAX_CONSUMED_EORS = 2

Cell: TypeAlias = tuple[Region, int]  # a region and a layer


def cuts() -> list[list[Cell]]:
    """The schedule in which each region runs one layer behind the region before it."""
    return [
        [(region, cut - region) for region in Region if 0 <= cut - region < LAYERS]
        for cut in range(LAYERS + len(Region) - 1)
    ]
