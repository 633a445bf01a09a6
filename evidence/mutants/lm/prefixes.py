"""Requests that share a prefix, and get what another one left."""

from collections.abc import Hashable

from torch import Tensor

from evidence.variants.lm.listing import listed
from evidence.variants.lm.paged import BLOCK, Paged, Rows


@listed("lm.serving.after-another")
class BlockKeyWithoutParent(Paged):
    """The prefix cache files a block under its own tokens and place, and not what came before."""

    def key(self, tokens: list[int]) -> Hashable:
        return len(tokens), *tokens[-BLOCK:]


@listed("lm.cache.rollback")
class RejectedDraftStaysFiled(Paged):
    """A block that a rollback reopens is overwritten, while the prefix cache still lists it."""

    def rollback_state(self, state: Rows, count: int) -> Rows:
        for row in state:
            index, offset = divmod(len(row.tokens) - count, BLOCK)
            if offset and len(row.tokens) >= (index + 1) * BLOCK:
                row.blocks[index].shared = False
        return super().rollback_state(state, count)


@listed("lm.cache.resize")
class CommonPrefixOfOuterRows(Paged):
    """Cascade attention finds the batch's common blocks from its first and last rows alone."""

    def gathered(self, state: Rows) -> Tensor:
        past = super().gathered(state)
        for index, (first, last) in enumerate(zip(state[0].blocks, state[-1].blocks, strict=False)):
            if len(state) > 1 and first is last and len(state[0].tokens) >= (index + 1) * BLOCK:
                past[:, index * BLOCK : (index + 1) * BLOCK] = first.entries
        return past


@listed("lm.serving.callers")
class IdsReadWithoutStrides(Paged):
    """`step` reads its ids as if the rows lay next to one another."""

    def step(self, tokens: Tensor, state: Rows) -> tuple[Tensor, Rows]:
        return super().step(tokens.as_strided(tokens.shape, (1, 1)), state)
