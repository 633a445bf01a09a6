"""Faults in where a request's state lives, and in its size."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.shared import Advanced
from evidence.mutants.tools import mutate
from seqconform.impls.reference.prizma import PrizmaBlock, PrizmaLM, PrizmaState


@entry("prizma.model.requests")
def position_kept_in_model() -> Operations:
    """The rotary position lives in the model, so that interleaved requests share it."""

    def extend(model: Any, tokens: Tensor, state: PrizmaState) -> Advanced:
        if state.position and not model.config.learned_pos:
            state = state._replace(position=model.position)
        logits, after = PrizmaLM.extend(model, tokens, state)
        model.position = after.position
        return logits, after

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.model.requests")
def conv_history_kept_in_model() -> Operations:
    """The convolution's history lives in the model, one for each batch size."""

    def extend(model: Any, tokens: Tensor, state: PrizmaState) -> Advanced:
        latest = vars(model).setdefault("latest", {})
        if state.position:
            pairs = zip(state.blocks, latest[len(tokens)].blocks, strict=True)
            blocks = tuple(own._replace(conv_history=last.conv_history) for own, last in pairs)
            state = state._replace(blocks=blocks)
        logits, latest[len(tokens)] = PrizmaLM.extend(model, tokens, state)
        return logits, latest[len(tokens)]

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.model.state-reuse")
def step_overwrites_old_memory() -> Operations:
    """`step` returns a new state and also writes to the old one, so a saved prefix is lost."""

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        logits, after = PrizmaLM.step(model, tokens, state)
        for old, new in zip(state.blocks, after.blocks, strict=True):
            old.memory.copy_(new.memory)
        return logits, after

    return mutate(PrizmaLM, step=step)


@entry("prizma.model.state-bounded")
def window_cache_never_trimmed() -> Operations:
    """The cache keeps every key, so the logits are right and the state grows."""
    return mutate(PrizmaBlock, still_in_reach=lambda _, rows: rows)


@entry("prizma.model.state-bounded")
def window_cache_is_a_view() -> Operations:
    """The cache is a view of the last call's keys, and keeps a whole prompt alive."""
    return mutate(
        PrizmaBlock,
        still_in_reach=lambda block, rows: rows[
            :, :, max(rows.shape[2] - block.config.window + 1, 0) :
        ],
    )


@entry("prizma.model.state-bounded")
def history_hidden_in_model() -> Operations:
    """The state is a number, and the model keeps each request's tokens and runs them all again."""

    def init_state(model: Any, batch: int) -> int:
        vars(model).setdefault("seen", []).append(torch.empty(batch, 0, dtype=torch.int64))
        return len(model.seen) - 1

    def extend(model: Any, tokens: Tensor, state: int) -> tuple[Tensor, int]:
        model.seen.append(torch.cat([model.seen[state], tokens], dim=1))
        return model(model.seen[-1])[:, -tokens.shape[1] :], len(model.seen) - 1

    return mutate(
        PrizmaLM,
        init_state=init_state,
        extend=extend,
        forward=lambda model, ids: model.advance(ids, PrizmaLM.init_state(model, len(ids)))[0],
    )
