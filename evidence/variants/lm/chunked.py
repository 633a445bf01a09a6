"""Tiny linear attention after a short convolution: in chunks for a prompt, recurrent for a step."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evidence.variants.lm.hybrid import VOCAB, WIDTH, FeedForward

CHUNK, TAPS, _HEADS = 32, 4, 4
_HEAD = WIDTH // _HEADS


class Carried(NamedTuple):
    """A state, which no call updates."""

    recent: Tensor  # [B,TAPS−1,D], the convolution's last inputs
    memory: Tensor  # [B,H,head,head], in float32


class Chunked(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCAB, WIDTH), nn.Linear(WIDTH, VOCAB)
        self.taps = nn.Parameter(torch.randn(TAPS, WIDTH) / 2)
        self.project, self.gate = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, _HEADS)
        self.mlp, self.norm = FeedForward(), nn.RMSNorm(WIDTH, eps=1e-5)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=WIDTH**-0.5)

    def row_limits(self) -> dict[str, Any]:
        return {"vocab": VOCAB, "window": CHUNK}

    def run(
        self, tokens: Tensor, lengths: Tensor, starts: Tensor, state: Carried
    ) -> tuple[Tensor, Carried]:
        """A row's pads follow its `lengths` tokens. `starts` [B,T] is True where it forgets all."""
        x = self.embedding(tokens)
        inputs = torch.cat([state.recent, x], 1)
        sequences = F.pad(starts.cumsum(1), (TAPS - 1, 0)).unfold(1, TAPS, 1)
        windows = inputs.unfold(1, TAPS, 1) * (sequences == sequences[..., -1:])[:, :, None]
        mixed = self.norm(F.silu((windows * self.taps.T).sum(-1)))
        real = (torch.arange(tokens.shape[1]) < lengths[:, None])[:, None]  # [B,1,T]
        heads = self.project(mixed).float().unflatten(-1, (3, _HEADS, _HEAD))
        q, k, v = heads.permute(2, 0, 3, 1, 4)  # each [B,H,T,head]
        k = F.normalize(k, dim=-1) * real[..., None]
        gates = self.gate(mixed).float().mT + torch.linspace(1, 5, _HEADS)[:, None]
        log_decay = self.log_decay(gates, real)
        if tokens.shape[1] == 1:
            memory = (log_decay.exp() * ~starts[:, None])[..., None] * state.memory + k.mT @ v
            read = q @ memory
        else:
            read, memory = self.scan((q, k, v, log_decay, starts[:, None]), state.memory)
        x = x + read.transpose(1, 2).flatten(2).to(x.dtype) / 4
        x = x + self.mlp(self.norm(x))
        return self.head(self.norm(x)), Carried(self.recent(inputs, lengths), memory)

    def log_decay(self, gates: Tensor, real: Tensor) -> Tensor:
        return F.logsigmoid(gates) * real

    def recent(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return inputs.take_along_dim((lengths[:, None] + torch.arange(TAPS - 1))[..., None], 1)

    def scan(self, inputs: tuple[Tensor, ...], memory: Tensor) -> tuple[Tensor, Tensor]:
        reads = []
        chunks = zip(*(each.split(CHUNK, 2) for each in inputs), strict=True)
        for q, k, v, log_decay, starts in chunks:
            faded, sequence = log_decay.cumsum(-1), self.sequences(starts)
            visible = (sequence[..., None] == sequence[..., None, :]).tril()
            shares = (faded[..., None] - faded[..., None, :]).where(visible, -torch.inf).exp()
            kept = (faded.exp() * (sequence == 0))[..., None]
            reads.append(kept * (q @ memory) + (q @ k.mT * shares) @ v)
            memory = kept[:, :, -1:] * memory + (k * shares[:, :, -1, :, None]).mT @ v
        return torch.cat(reads, 2), memory

    def sequences(self, starts: Tensor) -> Tensor:
        """Which of a chunk's sequences each token is in. Number 0 began in an earlier chunk."""
        return starts.cumsum(-1)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.extend(tokens, self.init_state(len(tokens)))[0]

    def forward_packed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.run(
            tokens, torch.tensor([tokens.shape[1]]), positions == 0, self.init_state(1)
        )[0]

    def init_state(self, batch: int) -> Carried:
        recent = self.taps.new_zeros(batch, TAPS - 1, WIDTH)
        return Carried(recent, torch.zeros(batch, _HEADS, _HEAD, _HEAD))

    def step(self, tokens: Tensor, state: Carried) -> tuple[Tensor, Carried]:
        return self.extend(tokens, state)

    def extend(self, tokens: Tensor, state: Carried) -> tuple[Tensor, Carried]:
        lengths = torch.full([len(tokens)], tokens.shape[1])
        return self.run(tokens, lengths, torch.zeros_like(tokens, dtype=torch.bool), state)

    def extend_padded(self, tokens: Tensor, mask: Tensor, state: Carried) -> tuple[Tensor, Carried]:
        order = (~mask).argsort(dim=1, stable=True)  # the tokens, then the pads
        logits, state = self.run(
            tokens.gather(1, order), mask.sum(1), torch.zeros_like(mask), state
        )
        return logits.take_along_dim(order.argsort(1)[..., None], 1), state

    def select(self, state: Carried, rows: Tensor) -> Carried:
        return Carried(state.recent[rows], state.memory[rows])

    def merge_states(self, state: Carried, other: Carried) -> Carried:
        return Carried(*map(torch.cat, zip(state, other, strict=True)))
