"""Faults that need a certain size: of a batch, a prompt, a draft or a whole call."""

import torch.nn.functional as F
from torch import Tensor

from evidence.variants.lm.chunked import CHUNK, Chunked
from evidence.variants.lm.experts import Experts
from evidence.variants.lm.generating import Generating
from evidence.variants.lm.hybrid import State
from evidence.variants.lm.listing import listed
from evidence.variants.lm.paged import BLOCK, Block, Paged, Row, Rows


@listed("lm.cache.rollback")
class RollbackFreesOneBlock(Paged):
    """A rollback frees at most one block, so a long draft leaves a stale one in the table."""

    def rollback_state(self, state: Rows, count: int) -> Rows:
        for row in state:
            del row.tokens[-count:]
            if len(row.blocks) > (len(row.tokens) + BLOCK - 1) // BLOCK:
                row.blocks.pop()
        return state

    def append(self, row: Row, token: int, entry: Tensor) -> None:
        if len(row.blocks) > (len(row.tokens) + BLOCK - 1) // BLOCK:  # it writes to the last block
            row.blocks[-1] = Block(row.blocks[-1].entries.clone())
            row.blocks[-1].entries[len(row.tokens) % BLOCK] = entry
            row.tokens.append(token)
        else:
            super().append(row, token, entry)


@listed("lm.cache.batch")
class GraphPaddingWritesToFirstRow(Paged):
    """Steps of 5 to 7 rows are padded to 8, and the dummy rows write to the first row's slot."""

    def step(self, tokens: Tensor, state: Rows) -> tuple[Tensor, Rows]:
        logits, state = super().step(tokens, state)
        if 4 < len(state) < 8:
            state[0].blocks[-1].entries[(len(state[0].tokens) - 1) % BLOCK] = 0
        return logits, state


@listed("lm.cache.prefill")
class FullLastChunkNotStored(Chunked):
    """A call of two or more whole chunks returns the state from before the last."""

    def scan(self, inputs: tuple[Tensor, ...], memory: Tensor) -> tuple[Tensor, Tensor]:
        reads, final = super().scan(inputs, memory)
        if reads.shape[2] > CHUNK and reads.shape[2] % CHUNK == 0:
            final = super().scan(tuple(each[:, :, :-CHUNK] for each in inputs), memory)[1]
        return reads, final


@listed("lm.forward.packed")
class StartOnChunkEdgeMissed(Chunked):
    """A packed sequence that begins with a chunk inherits the state of the one before."""

    def sequences(self, starts: Tensor) -> Tensor:
        return starts.cumsum(-1) - starts[..., :1].long()


class _LimitedExperts(Experts):
    def forward(self, x: Tensor) -> Tensor:
        taken = F.one_hot(self.chosen(x).flatten())
        place = (taken.cumsum(0) * taken).sum(1).view(*x.shape[:2], 1)
        return super().forward(x) * (place <= 256)


@listed("lm.forward.batch")
class ExpertsDropOverflow(Generating):
    """An expert takes 256 tokens of a call, over all its rows, and drops the rest."""

    feed_forward_type = _LimitedExperts


@listed("lm.generate.continuous-batching")
class PreemptionLosesMemory(Generating):
    """Continuous batching swaps its last request out past 256 cached tokens, without its memory."""

    def keep_running(self, state: State, rows: Tensor) -> State:
        state = super().keep_running(state, rows)
        if len(rows) > 1 and (state.positions >= 0).sum() > 256:
            state.memory[-1] = 0
        return state
