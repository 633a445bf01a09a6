"""What the faults in several files of this folder are built from."""

from collections.abc import Callable, Iterable

from torch import Tensor

from seqconform.impls.packing import of_each_row, position_of
from seqconform.impls.reference.prizma import PrizmaState

Advanced = tuple[Tensor, PrizmaState]


def moved(state: PrizmaState, change: Callable[[int], int]) -> PrizmaState:
    """`state` with each row at `change(its position)`."""
    rows = of_each_row(state.position, len(state.blocks[0].memory))
    return state._replace(position=position_of(map(change, rows)))


def with_parts(state: PrizmaState, name: str, parts: Iterable[Tensor]) -> PrizmaState:
    pairs = zip(state.blocks, parts, strict=True)
    return state._replace(blocks=tuple(block._replace(**{name: part}) for block, part in pairs))
