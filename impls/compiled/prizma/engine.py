"""Prizma-Seq on the torch.compile engine."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from impls.compiled import static_state
from impls.compiled.engine import Block, Engine, pin, replayed
from impls.reference.layers import widened
from impls.reference.prizma import BlockState, PrizmaBlock, PrizmaConfig, PrizmaLM, PrizmaState
from impls.reference.prizma.features import Rotation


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


def _shapes(config: PrizmaConfig, batch: int, rows: int) -> list[tuple[int, ...]]:
    window = (batch, config.n_heads, rows, config.d_h)
    history = (batch, max(config.short_conv - 1, 0), config.d_model)
    memory = (batch, config.n_heads, config.d_h, config.key_width)
    return [memory, window, window, history] * config.n_layers


@torch.compiler.nested_compile_region
def _block(block: Any, h: Tensor, own: list[Tensor], position: Tensor, turn: Any) -> Any:
    h, after = block(h, _Static(own[0], own[1], own[2], own[3], position), turn)
    return h, *map(Tensor.clone, after)  # a region may not return one of its inputs


def _step(
    model: PrizmaLM, h: Tensor, turn: Rotation | None, position: Tensor, buffers: list[Tensor]
) -> Tensor:
    config, batch = model.config, h.shape[0]
    pin([h, *buffers], [(batch, 1, config.d_model), *_shapes(config, batch, buffers[1].shape[2])])
    pin(turn or (), [(1, config.d_h // 2)] * len(turn or ()))
    for index, block in enumerate(model.blocks):
        own = buffers[4 * index : 4 * index + 4]
        h, *after = _block(block, h, own, position, turn)
        for buffer, tensor in zip(own, after, strict=True):
            buffer.copy_(tensor)
    return model.head(model.nf(h))


class PrizmaEngine(Engine, PrizmaLM):
    generate = static_state.lending(PrizmaLM.generate)

    def advance(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        return self.route(tokens, self._decode, super().advance, state)

    def _decode(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        reach = (self.config.window - 1) * self.config.use_window
        h, length = self.embed(tokens, state.position), min(state.position, reach)
        inputs = h, self.rotation(h, state.position), torch.full((1,), length, device=h.device)
        logits, after = static_state.step(
            self,
            lambda own: replayed(_step, self, *inputs, own),
            [tensor for block in state.blocks for tensor in block],
            lambda rows: _shapes(self.config, len(tokens), min(rows, reach)),
            length,
        )
        blocks = tuple(BlockState(*after[first : first + 4]) for first in range(0, len(after), 4))
        return logits, PrizmaState(blocks, state.position + 1)
