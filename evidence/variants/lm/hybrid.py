"""A tiny language model with a recurrence, windowed attention and a state updated in place."""

import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCAB, WIDTH, WINDOW = 61, 32, 6


@dataclass
class State:
    memory: Tensor  # [B,D]
    keys: Tensor  # [B,L,D], with those of pads
    values: Tensor  # [B,L,D]
    positions: Tensor  # [B,L], and −1 at a pad
    memories: list[Tensor] = field(default_factory=list)  # before each token since `begin_draft`


class Recurrence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.write, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x: Tensor, real: Tensor, state: State) -> Tensor:
        """One token takes the recurrent form, and several the parallel one."""
        log_decay = F.logsigmoid(self.gate(x).float() + 2) * real[..., None]
        written = self.write(x).float() * real[..., None]
        if x.shape[1] == 1:
            memories = log_decay.exp() * state.memory[:, None] + written
        else:
            faded = log_decay.cumsum(1)
            causal = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()[..., None]
            shares = (faded[:, :, None] - faded[:, None]).masked_fill(~causal, -torch.inf).exp()
            memories = faded.exp() * state.memory[:, None] + (shares * written[:, None]).sum(2)
        memories = memories.to(x.dtype).float()  # so each step rounds the state, unlike `forward`
        state.memories += [state.memory, *memories.unbind(1)[:-1]]
        state.memory = memories[:, -1]
        return self.out(memories.to(x.dtype))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x: Tensor, positions: Tensor, state: State) -> Tensor:
        state.keys = torch.cat([state.keys, self.key(x)], 1)
        state.values = torch.cat([state.values, self.value(x)], 1)
        state.positions = torch.cat([state.positions, positions], 1)
        ages = positions[:, :, None] - state.positions[:, None]
        scores = (self.query(x) @ state.keys.mT).float() / WIDTH**0.5 - ages / 4
        hidden = ~self.sees(ages) | (state.positions[:, None] < 0)
        return scores.masked_fill(hidden, -1e9).softmax(-1).to(x.dtype) @ state.values

    def sees(self, ages: Tensor) -> Tensor:
        return (ages >= 0) & (ages < WINDOW)


class FeedForward(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))


class Hybrid(nn.Module):
    """It has every method of `lm.model` that works on a state."""

    recurrence_type: ClassVar[type[Recurrence]] = Recurrence
    attention_type: ClassVar[type[Attention]] = Attention
    feed_forward_type: ClassVar[type[nn.Module]] = FeedForward
    feed_forwards: ClassVar[int] = 1

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCAB, WIDTH), nn.Linear(WIDTH, VOCAB)
        self.recurrence, self.attention = self.recurrence_type(), self.attention_type()
        self.mlps = nn.ModuleList(self.feed_forward_type() for _ in range(self.feed_forwards))
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=WIDTH**-0.5)

    def row_limits(self) -> dict[str, Any]:
        return {"vocab": VOCAB, "window": WINDOW}

    def run(self, tokens: Tensor, real: Tensor, state: State) -> Tensor:
        x = self.embedding(tokens)
        x = x + self.recurrence(_normed(x), real, state)
        x = x + self.attention(_normed(x), self.positions(real, state), state)
        for mlp in self.mlps:
            x = x + mlp(_normed(x))
        return self.head(_normed(x))

    def positions(self, real: Tensor, state: State) -> Tensor:
        earlier = (state.positions >= 0).sum(1, keepdim=True)
        return torch.where(real, earlier + real.cumsum(1) - 1, -1)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.run(tokens, _all_real(tokens), self._empty(len(tokens)))

    def forward_padded(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.run(tokens, mask, self._empty(len(tokens)))

    def forward_packed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        starts = (positions[0] == 0).nonzero()[1:, 0]
        return torch.cat([self.forward(each) for each in tokens.tensor_split(starts, dim=1)], 1)

    def init_state(self, batch: int) -> State:
        return self._empty(batch)

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        return self.extend(tokens, state)

    def extend(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        return self.run(tokens, _all_real(tokens), state), state

    def extend_without_positions(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        return self.extend(tokens, state)

    def extend_padded(self, tokens: Tensor, mask: Tensor, state: State) -> tuple[Tensor, State]:
        return self.run(tokens, mask, state), state

    def select(self, state: State, rows: Tensor) -> State:
        for name in ("memory", "keys", "values", "positions"):
            setattr(state, name, getattr(state, name)[rows])
        return state

    def fork_state(self, state: State) -> State:
        return copy.deepcopy(state)

    def reload_state(self, state: State) -> State:
        return copy.deepcopy(state)

    def merge_states(self, state: State, other: State) -> State:
        def joined(name: str, fill: int) -> Tensor:
            rows = [*getattr(state, name), *getattr(other, name)]
            return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=fill)

        return State(
            joined("memory", 0), joined("keys", 0), joined("values", 0), joined("positions", -1)
        )

    def begin_draft(self, state: State, count: int) -> State:
        state.memories = []
        return state

    def rollback_state(self, state: State, count: int) -> State:
        state.memory = state.memories[-count]
        for name in ("keys", "values", "positions"):
            setattr(state, name, getattr(state, name)[:, :-count])
        return state

    def reset_state(self, state: State) -> State:
        vars(state).update(vars(self._empty(len(state.memory))))
        return state

    def _empty(self, batch: int) -> State:
        none = self.head.weight.new_zeros(batch, 0, WIDTH)
        return State(torch.zeros(batch, WIDTH), none, none, torch.zeros(batch, 0).long())


def _normed(x: Tensor) -> Tensor:
    return F.rms_norm(x, [WIDTH], eps=1e-5)


def _all_real(tokens: Tensor) -> Tensor:
    return torch.ones_like(tokens, dtype=torch.bool)
