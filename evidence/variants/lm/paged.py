"""A tiny transformer whose cache lies in blocks, which rows and requests share."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from evidence.variants.lm.hybrid import VOCAB, WIDTH, FeedForward

BLOCK, _LAYERS, _HEADS = 8, 2, 2
_HEAD = WIDTH // _HEADS
_ENTRY = (_LAYERS, 2, _HEAD)  # a token's key and value in each layer, which the heads share


@dataclass
class Block:
    entries: Tensor  # [BLOCK,layers,2,head]
    shared: bool = False  # if so, it is copied before it is written


@dataclass
class Row:
    tokens: list[int]
    blocks: list[Block]


Rows: TypeAlias = list[Row]


class Paged(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCAB, WIDTH), nn.Linear(WIDTH, VOCAB)
        self.inputs = nn.ModuleList(nn.Linear(WIDTH, WIDTH + 2 * _HEAD) for _ in range(_LAYERS))
        self.mlps = nn.ModuleList(FeedForward() for _ in range(_LAYERS))
        self.norm = nn.RMSNorm(WIDTH, eps=1e-5)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=WIDTH**-0.5)

    @functools.cached_property
    def full_blocks(self) -> dict[Hashable, Block]:
        """The prefix cache, which outlives the requests."""
        return {}

    def row_limits(self) -> dict[str, Any]:
        return {"vocab": VOCAB}

    def run(self, tokens: Tensor, past: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the tokens' entries. `past` is [B,L,layers,2,head], padded at its end."""
        count = tokens.shape[1]
        positions = lengths[:, None] + torch.arange(count)
        earlier = (torch.arange(past.shape[1]) < lengths[:, None, None]).expand(-1, count, -1)
        causal = torch.ones(len(tokens), count, count, dtype=torch.bool).tril()
        visible = torch.cat([earlier, causal], -1)[:, None]
        x, entries = self.embedding(tokens), []
        for layer, (project, mlp) in enumerate(zip(self.inputs, self.mlps, strict=True)):
            heads = project(self.norm(x)).unflatten(-1, (-1, _HEAD))
            rotated = self.rotated(heads[:, :, :-1], positions)
            entries.append(torch.stack([rotated[:, :, -1], heads[:, :, -1]], 2))
            keys, values = torch.cat([past[:, :, layer], entries[-1]], 1)[:, None].unbind(3)
            scores = (rotated[:, :, :-1].transpose(1, 2) @ keys.mT).float() / _HEAD**0.5
            weights = self.attention_weights(scores.masked_fill(~visible, -torch.inf))
            x = x + (weights.to(x.dtype) @ values).transpose(1, 2).flatten(2)
            x = x + mlp(self.norm(x))
        return self.head(self.norm(x)), torch.stack(entries, 2)

    def attention_weights(self, scores: Tensor) -> Tensor:
        return scores.softmax(-1)

    def rotated(self, x: Tensor, positions: Tensor) -> Tensor:
        angles = positions[..., None, None] * torch.logspace(0, -3, _HEAD // 2)
        first, second = x.float().chunk(2, -1)
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, first * sin + second * cos], -1).to(x.dtype)

    def forward(self, tokens: Tensor) -> Tensor:
        nothing = self.head.weight.new_zeros(len(tokens), 0, *_ENTRY)
        return self.run(tokens, nothing, torch.zeros(len(tokens)).long())[0]

    def init_state(self, batch: int) -> Rows:
        return [Row([], []) for _ in range(batch)]

    def step(self, tokens: Tensor, state: Rows) -> tuple[Tensor, Rows]:
        return self.extend(tokens, state)

    def extend(self, tokens: Tensor, state: Rows) -> tuple[Tensor, Rows]:
        lengths = torch.tensor([len(row.tokens) for row in state])
        logits, entries = self.run(tokens, self.gathered(state), lengths)
        for row, ids, new in zip(state, tokens.tolist(), entries.detach(), strict=True):
            for token, entry in zip(ids, new, strict=True):
                self.append(row, token, entry)
        return logits, state

    def gathered(self, state: Rows) -> Tensor:
        nothing = self.head.weight.new_zeros(0, *_ENTRY)
        rows = [torch.cat([nothing, *(block.entries for block in row.blocks)]) for row in state]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)

    def append(self, row: Row, token: int, entry: Tensor) -> None:
        index, offset = divmod(len(row.tokens), BLOCK)
        if offset == 0:
            row.blocks.append(Block(entry.new_zeros(BLOCK, *_ENTRY)))
        if row.blocks[index].shared:
            row.blocks[index] = Block(row.blocks[index].entries.clone())
        row.blocks[index].entries[offset] = entry
        row.tokens.append(token)
        if offset == BLOCK - 1:
            row.blocks[index] = self.full_blocks.setdefault(self.key(row.tokens), row.blocks[index])
            row.blocks[index].shared = True

    def key(self, tokens: list[int]) -> Hashable:
        """What the block that ends `tokens` is filed under."""
        return tuple(tokens)

    def branch(self, row: Row) -> Row:
        for block in row.blocks:
            block.shared = True
        return Row([*row.tokens], [*row.blocks])

    def select(self, state: Rows, rows: Tensor) -> Rows:
        state[:] = [self.branch(state[row]) for row in rows.tolist()]
        return state

    def fork_state(self, state: Rows) -> Rows:
        return [self.branch(row) for row in state]

    def merge_states(self, state: Rows, other: Rows) -> Rows:
        return state + other

    def rollback_state(self, state: Rows, count: int) -> Rows:
        for row in state:
            del row.tokens[-count:]
            del row.blocks[(len(row.tokens) + BLOCK - 1) // BLOCK :]
        return state

    def reset_state(self, state: Rows) -> Rows:
        state[:] = self.init_state(len(state))
        return state
