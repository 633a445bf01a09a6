"""Faults of decoding with a state."""

import dataclasses

import torch
from torch import Tensor

from evidence.variants.lm.experts import Experts
from evidence.variants.lm.generating import Generating
from evidence.variants.lm.hybrid import WINDOW, State
from evidence.variants.lm.listing import listed
from evidence.variants.lm.models import THREE_METHODS

Continued = tuple[Tensor, State]


def _forget(state: State) -> State:
    state.memory = torch.zeros_like(state.memory)
    return state


def _is_filled(state: State) -> bool:
    return bool(state.positions.numel())


@listed("lm.cache.step", methods=THREE_METHODS, dtypes=("float32",))
class StepOffByOneInTenThousand(Generating):
    """A black box whose stepped logits are 1.0001 times too large."""

    def step(self, tokens: Tensor, state: State) -> Continued:
        return super().step(tokens, state)[0] * 1.0001, state


@listed("lm.cache.step")
class StepTakesZeroForAPad(Generating):
    """Among routers' ties, `step` does not remember the token 0."""

    feed_forward_type, feed_forwards = Experts, 2

    def step(self, tokens: Tensor, state: State) -> Continued:
        return self.extend_padded(tokens, tokens != 0, state)


@listed("lm.cache.prefill")
class PrefillKeepsTooFewKeys(Generating):
    """A prompt that fills the window leaves one key too few."""

    def extend(self, tokens: Tensor, state: State) -> Continued:
        logits = super().extend(tokens, state)[0]
        if tokens.shape[1] >= WINDOW:
            state.values[:, 1 - WINDOW] = 0
        return logits, state


@listed("lm.cache.batch")
class StepUsesTheFirstRowsMemory(Generating):
    """Row 0's memory is broadcast over the batch."""

    def step(self, tokens: Tensor, state: State) -> Continued:
        state.memory = state.memory[:1].expand_as(state.memory)
        return super().step(tokens, state)


@listed("lm.cache.split")
class ScanRestarts(Generating):
    """Several tokens on a filled cache start the recurrence from zero."""

    def extend(self, tokens: Tensor, state: State) -> Continued:
        return super().extend(tokens, _forget(state) if tokens.shape[1] > 1 else state)


@listed("lm.cache.inferred-positions")
class InferredPositionsOffByOne(Generating):
    """Left to itself, it takes the last position for the next."""

    def extend_without_positions(self, tokens: Tensor, state: State) -> Continued:
        state.positions = state.positions + 1
        return self.extend(tokens, state)


class _PadsClearTheMemory(Generating):
    """Pads in the `column` of a call wipe the recurrence, on a state that is `filled` or not."""

    column, filled = 0, False

    def extend_padded(self, tokens: Tensor, mask: Tensor, state: State) -> Continued:
        faulty = _is_filled(state) == self.filled
        logits = super().extend_padded(tokens, mask, state)[0]
        state.memory = state.memory * mask[:, self.column, None] if faulty else state.memory
        return logits, state


@listed("lm.cache.left-padded")
class LeftPadsClearTheMemory(_PadsClearTheMemory):
    """A prompt that begins with a pad leaves no recurrent state."""


@listed("lm.cache.right-padded")
class RightPadsClearTheMemory(_PadsClearTheMemory):
    """A prompt that ends with a pad leaves no recurrent state."""

    column = -1


@listed("lm.cache.padded-turn")
class LeftPadsClearAFilledMemory(_PadsClearTheMemory):
    """Pads before a later turn wipe the recurrent state."""

    filled = True


@listed("lm.cache.right-padded-turn")
class RightPadsClearAFilledMemory(_PadsClearTheMemory):
    """Pads after a later turn wipe the recurrent state."""

    column, filled = -1, True


@listed("lm.cache.reorder")
class MemoryNotReordered(Generating):
    """`select` moves the keys, and leaves the recurrent state where it was."""

    def select(self, state: State, rows: Tensor) -> State:
        memory, state = state.memory, super().select(state, rows)
        state.memory = memory if len(memory) == len(rows) else state.memory
        return state


@listed("lm.cache.resize")
class DroppingSortsTheRows(Generating):
    """It drops rows by a mask, which loses their order."""

    def select(self, state: State, rows: Tensor) -> State:
        return super().select(state, rows.sort().values if len(rows) < len(state.memory) else rows)


@listed("lm.cache.rollback")
class RollbackKeepsTheMemory(Generating):
    """It crops the keys alone."""

    def rollback_state(self, state: State, count: int) -> State:
        state.memories[-count] = state.memory
        return super().rollback_state(state, count)


@listed("lm.cache.saved")
class SavedWithoutTheMemory(Generating):
    """The file lacks the recurrent state."""

    def reload_state(self, state: State) -> State:
        return _forget(state)


@listed("lm.cache.long-decode")
class MemoryLostWhenTheCacheGrows(Generating):
    """The step that outgrows 256 tokens makes a new state without the old memory."""

    def step(self, tokens: Tensor, state: State) -> Continued:
        return super().step(tokens, _forget(state) if state.keys.shape[1] == 256 else state)


@listed("lm.serving.after-another")
class OneTokenPromptsInherit(Generating):
    """A prompt of one token is taken for a step of the last request."""

    last: State | None = None

    def extend(self, tokens: Tensor, state: State) -> Continued:
        if self.last and not _is_filled(state) and tokens.shape == (len(self.last.memory), 1):
            state.memory = self.last.memory
        self.last = state
        return super().extend(tokens, state)


@listed("lm.serving.interleaved")
class MemoryOnTheModel(Generating):
    """A filled state continues the recurrence of whichever request ran last."""

    last: State | None = None

    def extend(self, tokens: Tensor, state: State) -> Continued:
        if self.last and _is_filled(state) and len(self.last.memory) == len(tokens):
            state.memory = self.last.memory
        self.last = state
        return super().extend(tokens, state)


@listed("lm.cache.merge")
class MergeForgetsTheNewcomer(Generating):
    """A row that joins a batch starts with an empty recurrent state."""

    def merge_states(self, state: State, other: State) -> State:
        return super().merge_states(state, _forget(other))


@listed("lm.cache.fork")
class ForkIsTheSameState(Generating):
    """Nothing is copied."""

    def fork_state(self, state: State) -> State:
        return state


@listed("lm.cache.reset")
class ResetKeepsTheMemory(Generating):
    """It empties the keys alone."""

    def reset_state(self, state: State) -> State:
        return dataclasses.replace(self.init_state(len(state.memory)), memory=state.memory)


@listed("lm.serving.mixed")
class SelectLeavesTheMask(Generating):
    """`select` does not move the record of pads, so it is right until rows have been padded."""

    def select(self, state: State, rows: Tensor) -> State:
        positions, state = state.positions, super().select(state, rows)
        state.positions = positions[torch.arange(len(rows)) % max(1, len(positions))]
        return state
