"""Faults of language models that were written without sight of the checks."""

import copy

import torch
from torch import Tensor, nn

from evidence.catalog import Operations, entry
from evidence.variants.lm.generating import Generating
from evidence.variants.lm.hybrid import WINDOW, State

_FLOAT32 = ("float32",)


def _offered(model_type: type[nn.Module]) -> Operations:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        built = model_type().requires_grad_(False)
    return {"lm.model": lambda: copy.copy(built)}


@entry("lm.cache.merge", dtypes=_FLOAT32)
def merge_pads_with_position_zero() -> Operations:
    """A merge fills the shorter cache with position 0, so its filler counts as tokens."""

    class Model(Generating):
        def merge_states(self, state: State, other: State) -> State:
            merged = super().merge_states(state, other)
            rows = [*state.positions, *other.positions]
            merged.positions = nn.utils.rnn.pad_sequence(rows, batch_first=True)
            return merged

    return _offered(Model)


@entry("lm.cache.rollback", dtypes=_FLOAT32)
def whole_draft_cannot_be_rolled_back() -> Operations:
    """The recurrence is saved after each token of a draft, so its first token is never undone."""

    class Model(Generating):
        def rollback_state(self, state: State, count: int) -> State:
            saved = [*state.memories[1:], state.memory]
            state = super().rollback_state(state, count)
            state.memory = saved[max(len(saved) - 1 - count, 0)]
            return state

    return _offered(Model)


@entry("lm.cache.long-decode", deep=True, dtypes=_FLOAT32)
def compaction_restarts_the_positions() -> Operations:
    """Every 512 steps the cache is cut to the window, and positions count on from what is left."""

    class Model(Generating):
        def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
            logits, state = super().step(tokens, state)
            vars(state)["steps"] = steps = vars(state).get("steps", 0) + 1
            if steps % 512 == 0:
                for name in ("keys", "values", "positions"):
                    setattr(state, name, getattr(state, name)[:, -WINDOW:])
            return logits, state

        def reset_state(self, state: State) -> State:
            vars(state).pop("steps", None)
            return super().reset_state(state)

    return _offered(Model)
