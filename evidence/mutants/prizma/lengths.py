"""Faults that need a long sequence or a large batch."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.decoding import starts_from
from evidence.mutants.prizma.shared import Advanced, moved
from evidence.mutants.tools import Call, mutate, wrap
from seqconform.impls.packing import Layout, furthest
from seqconform.impls.reference.prizma import BlockState, Kernels, PrizmaLM, PrizmaState
from seqconform.impls.reference.prizma.block import PrizmaBlock
from seqconform.spec.prizma.operations import CAUSAL_CONV, DELTA_SCAN


@entry("prizma.delta-scan.output")
def memory_lost_after_512() -> Operations:
    """Long calls are cut into segments of 512, and each starts from the initial state."""
    return wrap(DELTA_SCAN, lambda c: c.in_chunks(512, lambda part: part.run(state=c.state)))


@entry("prizma.model.step", "prizma.serving.long-decode")
def step_position_wraps_at_256() -> Operations:
    """The state keeps its position in one byte."""
    return starts_from(lambda state, _: moved(state, lambda at: at % 256))


@entry("prizma.delta-scan.output")
def memory_lost_after_1024() -> Operations:
    """Long calls are cut into segments of 1,024, and each starts from the initial state."""
    return wrap(DELTA_SCAN, lambda c: c.in_chunks(1024, lambda part: part.run(state=c.state)))


@entry("prizma.conv.output")
def conv_restarts_every_256() -> Operations:
    """Every tile of 256 tokens starts from the call's own history."""

    def convolve(c: Call) -> tuple[Tensor, Tensor]:
        return torch.cat([c.run(x=tile)[0] for tile in c.x.split(256, dim=1)], dim=1), c.run()[1]

    return wrap(CAUSAL_CONV, convolve)


@entry("prizma.model.sizes", slow=True)
def step_memory_pool_of_128_rows() -> Operations:
    """`step` indexes the memories with seven bits, so rows from 128 on read an earlier row's."""

    def pooled(block: BlockState) -> BlockState:
        return block._replace(memory=block.memory[torch.arange(len(block.memory)) % 128])

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        return PrizmaLM.step(model, tokens, state._replace(blocks=tuple(map(pooled, state.blocks))))

    return mutate(PrizmaLM, step=step)


@entry("prizma.model.sizes", slow=True)
def step_rotary_table_ends_at_8192() -> Operations:
    """`step` looks its rotation up in a table of 8,192 rows, and clamps later positions."""

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if model.config.learned_pos or furthest(state.position) < 8192:
            return PrizmaLM.step(model, tokens, state)
        logits, after = PrizmaLM.step(model, tokens, moved(state, lambda at: min(at, 8191)))
        return logits, after._replace(position=moved(state, lambda at: at + 1).position)

    return mutate(PrizmaLM, step=step)


@entry("prizma.model.sizes", slow=True)
def decoding_window_of_one_1024_tile() -> Operations:
    """A lone query attends to one tile of 1,024 keys, which cuts any wider window short."""

    def window_attention(
        kernels: Kernels, q: Tensor, k: Tensor, v: Tensor, window: int, *absent: Tensor
    ) -> Tensor:
        reach = min(window, 1024) if q.shape[2] == 1 else window
        return Kernels.window_attention(kernels, q, k, v, reach, *absent)

    return mutate(Kernels, window_attention=window_attention)


@entry("prizma.model.gradients", slow=True)
def window_visits_one_earlier_tile() -> Operations:
    """Each tile of 128 queries sees itself and the 128 keys before it, however wide the window."""
    tile = 128

    def window_attention(
        self: Kernels, q: Tensor, k: Tensor, v: Tensor, window: int, *absent: Tensor
    ) -> Tensor:
        past, tiles = k.shape[2] - q.shape[2], []
        if q.shape[2] == 1:
            return Kernels.window_attention(self, q, k, v, window, *absent)
        for start in range(0, q.shape[2], tile):
            seen = slice(max(past + start - tile, 0), past + start + tile)
            queries, left = q[:, :, start : start + tile], [it - seen.start for it in absent]
            tiles.append(
                Kernels.window_attention(self, queries, k[:, :, seen], v[:, :, seen], window, *left)
            )
        return torch.cat(tiles, 2)

    return mutate(Kernels, window_attention=window_attention)


@entry("prizma.model.sizes", slow=True)
def second_microbatch_reads_first_conv_history() -> Operations:
    """A step of more than 96 rows runs in microbatches, which all read the first one's history."""

    def convolve(
        self: PrizmaBlock, x: Tensor, history: Tensor, rows: Layout
    ) -> tuple[Tensor, Tensor]:
        if x.shape[1] == 1 and len(x) > 96:
            history = history[torch.arange(len(x), device=x.device) % 96]
        return PrizmaBlock.convolve(self, x, history, rows)

    return mutate(PrizmaBlock, convolve=convolve)


@entry("prizma.model.sizes", slow=True)
def window_cache_evicts_whole_pages() -> Operations:
    """A full window above 256 is paged, and a page of 32 keys is freed once its first expires."""

    def still_in_reach(self: PrizmaBlock, rows: Tensor) -> Tensor:
        expired = rows.shape[2] - self.config.window + 1
        if self.config.window <= 256 or expired <= 0:
            return PrizmaBlock.still_in_reach(self, rows)
        return rows[:, :, expired + -expired % 32 :].clone()

    return mutate(PrizmaBlock, still_in_reach=still_in_reach)
