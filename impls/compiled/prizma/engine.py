"""Prizma-Seq on the torch.compile engine."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.compiled import static_state
from seqconform.impls.compiled.engine import Block, Engine, replayed
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prizma import BlockState, PrizmaBlock, PrizmaLM, PrizmaState
from seqconform.impls.reference.prizma.features import Rotation


class _Static(NamedTuple):
    """A `BlockState` whose window has spare rows."""

    memory: Tensor
    keys: Tensor
    values: Tensor
    conv_history: Tensor
    position: Tensor  # [1]


class EngineBlock(Block, PrizmaBlock):
    def opens_rows(self, h: Tensor, state: BlockState, *_: Any) -> bool:
        return h.shape[1] > 1 and not (state.keys.shape[2] or state.memory.requires_grad)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, state: Any) -> tuple[Tensor, Tensor, Tensor]:
        if not isinstance(state, _Static):
            return super().attend(q, k, v, state)
        room, position = state.keys.shape[2], state.position
        keys, values = torch.cat([state.keys, k], 2), torch.cat([state.values, v], 2)
        rows = torch.arange(room + 1, device=q.device)
        visible = ((rows < position) | (rows == room))[None]
        read = F.scaled_dot_product_attention(widened(q), widened(keys), widened(values), visible)
        # The new row takes the first spare place. If there is none, all move up by one.
        kept = torch.where(rows < position, rows + (position >= room), room)[:room]
        return read.to(v.dtype), keys[:, :, kept], values[:, :, kept]


def _block(block: Any, h: Tensor, state: _Static, turn: Rotation | None) -> Tensor:
    h, after = block(h, state, turn)
    for buffer, tensor in zip(state[:4], after, strict=True):
        buffer.copy_(tensor)
    return h


class PrizmaEngine(Engine, PrizmaLM):
    generate = static_state.lending(PrizmaLM.generate)

    def advance(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        return self.route(tokens, self._decode, super().advance, state)

    def _decode(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        config, heads = self.config, (len(tokens), self.config.n_heads)
        reach = (config.window - 1) * config.use_window
        length = min(state.position, reach)

        def shapes(rows: int) -> list[tuple[int, ...]]:
            window = (*heads, min(rows, reach), config.d_h)
            history = (len(tokens), max(config.short_conv - 1, 0), config.d_model)
            memory = (*heads, config.d_h, config.key_width)
            return [memory, window, window, history] * config.n_layers

        def run(own: list[Tensor]) -> Tensor:
            h, position = self.embed(tokens, state.position), tokens.new_full((1,), length)
            turn = self.rotation(h, state.position)
            for index, block in enumerate(self.blocks):
                static = _Static._make((*own[4 * index : 4 * index + 4], position))
                h = replayed(_block, block, h, static, turn)
            return self.head(self.nf(h))

        tensors = [tensor for block in state.blocks for tensor in block]
        logits, after = static_state.step(self, run, tensors, shapes, length)
        blocks = tuple(BlockState(*after[first : first + 4]) for first in range(0, len(after), 4))
        return logits, PrizmaState(blocks, state.position + 1)
