"""Faults of decoding with a state."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import Tensor

from evidence.variants.lm.chunked import TAPS, Chunked
from evidence.variants.lm.experts import Experts
from evidence.variants.lm.generating import Generating
from evidence.variants.lm.hybrid import WINDOW, State
from evidence.variants.lm.listing import listed
from evidence.variants.lm.models import THREE_METHODS
from evidence.variants.lm.paged import Paged, Row, Rows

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


@listed("lm.cache.reorder")
class NoCopyOnWrite(Paged):
    """Branches of a row go on writing to the same half-filled block."""

    def branch(self, row: Row) -> Row:
        return Row([*row.tokens], [*row.blocks])


@listed("lm.cache.long-decode")
class SplitKeysNotRescaled(Paged):
    """A step splits more than 256 keys in two, and adds the parts without a common maximum."""

    def attention_weights(self, scores: Tensor) -> Tensor:
        if scores.shape[2] > 1:
            return scores.softmax(-1)
        parts = [
            part - part.amax(-1, keepdim=True).clamp(min=-1e9) for part in scores.split(256, -1)
        ]
        return torch.cat(parts, -1).softmax(-1)


@listed("lm.cache.prefill", dtypes=("float32",))
class OldBlocksInHalf(Paged):
    """Blocks more than 64 tokens old are offloaded in float16."""

    def gathered(self, state: Rows) -> Tensor:
        past = super().gathered(state)
        past[:, :-64] = past[:, :-64].half()
        return past


@listed("lm.cache.split")
class ShortCallClearsConvolution(Chunked):
    """A call of several tokens, but fewer than the convolution keeps, pads its cache with zeros."""

    def recent(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        if inputs.shape[1] > TAPS:
            inputs = F.pad(inputs[:, TAPS - 1 :], (0, 0, TAPS - 1, 0))
        return super().recent(inputs, lengths)


@listed("lm.cache.left-padded", dtypes=("float32",))
class PadsDecayALittle(Chunked):
    """A pad's gate is set to a large number, which leaves a decay of 5e-5 for each."""

    def log_decay(self, gates: Tensor, real: Tensor) -> Tensor:
        return F.logsigmoid(gates.where(real, 10))


@listed("lm.serving.mixed")
class PadCountKeptOnModel(Generating):
    """The latest padded call leaves its count of pads on the model, for other states to use."""

    pads: Tensor | None = None
    owner: State | None = None

    def extend_padded(self, tokens: Tensor, mask: Tensor, state: State) -> tuple[Tensor, State]:
        logits, state = super().extend_padded(tokens, mask, state)
        self.pads, self.owner = (state.positions < 0).sum(1, keepdim=True), state
        return logits, state

    def positions(self, real: Tensor, state: State) -> Tensor:
        positions = super().positions(real, state)
        own = (state.positions < 0).sum(1, keepdim=True)
        if self.pads is None or state is self.owner or len(self.pads) != len(own) or not own.any():
            return positions
        return torch.where(real, (positions + own - self.pads).clamp(min=0), -1)


@listed("lm.cache.merge")
class MergeCutsLongerNewcomer(Generating):
    """Rows that join a batch are cut to its length, if it has begun."""

    def merge_states(self, state: State, other: State) -> State:
        if len(state.memory) and (length := state.positions.shape[1]):
            for name in ("keys", "values", "positions"):
                setattr(other, name, getattr(other, name)[:, :length])
        return super().merge_states(state, other)
