"""Prizma-Seq on the torch.compile engine."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.compiled import static_state
from seqconform.impls.compiled.engine import Block, Engine, replayed
from seqconform.impls.packing import Layout, Packing, furthest
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prizma import BlockState, PrizmaBlock, PrizmaLM, PrizmaState
from seqconform.impls.reference.prizma.features import Rotation


class _Static(NamedTuple):
    """A `BlockState` whose window has spare rows."""

    memory: Tensor
    keys: Tensor
    values: Tensor
    conv_history: Tensor
    filled: Tensor  # [1]: the places of the window that are in use
    absent: Tensor  # [B]: how many of those hold no token of the row
    shift: Tensor  # [B]: how far the row's keys move up in this step, from -1 to 1
    live: Tensor  # [B]: whether the row takes its token


class EngineBlock(Block, PrizmaBlock):
    def opens_rows(self, h: Tensor, state: BlockState, *_: Any) -> bool:
        return h.shape[1] > 1 and not (state.keys.shape[2] or state.memory.requires_grad)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, state: Any, rows: Layout
    ) -> tuple[Tensor, Tensor, Tensor]:
        if not isinstance(state, _Static):
            return super().attend(q, k, v, state, rows)
        room = state.keys.shape[2]  # the new key lies after all the places
        keys, values = torch.cat([state.keys, k], 2), torch.cat([state.values, v], 2)
        places = torch.arange(room + 1, device=q.device)
        visible = ((places >= state.absent[:, None]) & (places < state.filled)) | (places == room)
        read = F.scaled_dot_product_attention(
            widened(q), widened(keys), widened(values), visible[:, None, None]
        )
        # The new key takes the first spare place, once the others have moved.
        moved = (places[:room] + state.shift[:, None])[:, None, :, None]
        sources = torch.where(moved < state.filled, moved.clamp(min=0), room).expand_as(state.keys)
        keys, values = (x.gather(2, sources).masked_fill(moved < 0, 0) for x in (keys, values))
        return read.to(v.dtype), keys, values


def _block(block: Any, h: Tensor, state: _Static, turn: Rotation | None) -> Tensor:
    h, after = block(h, state, turn)
    live = state.live[:, None, None]
    state.memory.copy_(torch.where(live[..., None], after.memory, state.memory))
    state.keys.copy_(after.keys)
    state.values.copy_(after.values)
    state.conv_history.copy_(torch.where(live, after.conv_history, state.conv_history))
    return h


class PrizmaEngine(Engine, PrizmaLM):
    generate = static_state.lending(PrizmaLM.generate)

    def advance(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        return self.route(tokens, self._decode, super().advance, state)

    def _decode(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        config, heads = self.config, (len(tokens), self.config.n_heads)
        reach = (config.window - 1) * config.use_window
        packing = Packing(tokens, state.position, state.remaining)
        length, kept = (min(furthest(it), reach) for it in (state.position, packing.after))

        def shapes(rows: int) -> list[tuple[int, ...]]:
            window = (*heads, min(rows, reach), config.d_h)
            history = (len(tokens), max(config.short_conv - 1, 0), config.d_model)
            memory = (*heads, config.d_h, config.key_width)
            return [memory, window, window, history] * config.n_layers

        def run(own: list[Tensor]) -> Tensor:
            h, turn = self.first_stream(tokens, state, packing)
            # Copies, because a view would get a graph of its own. Each row has its own rotation.
            h = packing.unpack(h).clone()
            if turn is not None:
                cos, sin = (packing.unpack(part[None])[:, None].clone() for part in turn)
                turn = cos, sin
            filled, absent = tokens.new_full((1,), length), length - packing.starts
            rows = (filled, absent, packing.lengths + (length - kept), packing.lengths > 0)
            for index, block in enumerate(self.blocks):
                static = _Static._make((*own[4 * index : 4 * index + 4], *rows))
                h = replayed(_block, block, h, static, turn)
            return packing.unpack(self.head(self.nf(packing.pack(h))))

        tensors = [tensor for block in state.blocks for tensor in block]
        logits, after = static_state.step(self, run, tensors, shapes, length, kept > length)
        blocks = tuple(BlockState(*after[first : first + 4]) for first in range(0, len(after), 4))
        return logits, state.continued(blocks, 1, packing)
