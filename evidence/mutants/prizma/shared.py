"""What the faults in several files of this folder are built from."""

from collections.abc import Iterable

from torch import Tensor

from seqconform.impls.reference.prizma import PrizmaState

Advanced = tuple[Tensor, PrizmaState]


def with_parts(state: PrizmaState, name: str, parts: Iterable[Tensor]) -> PrizmaState:
    pairs = zip(state.blocks, parts, strict=True)
    return state._replace(blocks=tuple(block._replace(**{name: part}) for block, part in pairs))
