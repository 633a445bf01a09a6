"""Faults of `step`, of `extend` and of the state between them. `forward` is right in all."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.shared import Advanced, moved
from evidence.mutants.tools import after_call, mutate
from seqconform.impls.packing import LEVEL, Packing, furthest
from seqconform.impls.reference.prizma import BlockState, PrizmaBlock, PrizmaLM, PrizmaState
from seqconform.spec.prizma.operations import MODEL


def _step_follows(**options: Any) -> Operations:
    """`step` takes no notice of these options, and behaves as if they had the given values."""

    def change(model: Any) -> None:
        decoder = copy.deepcopy(model)
        for block in decoder.blocks:
            vars(block)["config"] = model.config.model_copy(update=options)
        model.step = decoder.step

    return after_call(MODEL, change)


def in_blocks(state: PrizmaState, **changes: Callable[[Tensor], Tensor]) -> PrizmaState:
    def changed(block: BlockState) -> BlockState:
        return block._replace(**{name: f(getattr(block, name)) for name, f in changes.items()})

    return state._replace(blocks=tuple(map(changed, state.blocks)))


def starts_from(change: Callable[[PrizmaState, int], PrizmaState]) -> Operations:
    """`step` and `extend` start from `change(state, number of new tokens)`."""
    return mutate(
        PrizmaLM,
        extend=lambda model, ids, state: PrizmaLM.extend(model, ids, change(state, ids.shape[1])),
    )


@entry("prizma.model.step-ablations")
def step_ignores_additive() -> Operations:
    """`step` erases in additive mode, as the authors' does."""
    return _step_follows(write_mode="delta")


@entry("prizma.model.step-ablations")
def step_ignores_use_workspace() -> Operations:
    """`step` reads the memory although it is switched off, as the authors' does."""
    return _step_follows(use_workspace=True)


@entry("prizma.model.step-ablations")
def step_ignores_use_window() -> Operations:
    """`step` attends to the window although it is switched off, as the authors' does."""
    return _step_follows(use_window=True)


@entry("prizma.model.step-constant-surprise")
def step_ignores_constant_surprise() -> Operations:
    """`step` measures surprise by the error in every mode, as the authors' does."""
    return _step_follows(surprise_mode="norm")


@entry("prizma.model.step")
def step_ignores_fixed_query() -> Operations:
    """`step` reads with the token's own query, whatever `route_readout` says."""
    return _step_follows(route_readout=True)


@entry("prizma.model.step")
def step_restarts_positions() -> Operations:
    """Each step is placed at position 0."""
    return starts_from(lambda state, new: state if new > 1 else moved(state, lambda _: 0))


@entry("prizma.model.step")
def deeper_layers_rotate_further() -> Operations:
    """In a step the first layer advances the position, so the others rotate one too far."""

    def step(model: Any, tokens: Tensor, state: PrizmaState) -> Advanced:
        packing = Packing.of(tokens, state.position, state.remaining)
        h, turn = model.first_stream(tokens, state, packing)
        start = furthest(state.position) if packing is None else packing.positions
        further, rows, after = model.rotation(h, start + (start > 0)), packing or LEVEL, []
        for depth, (block, before) in enumerate(zip(model.blocks, state.blocks, strict=True)):
            h, remembered = block(h, before, further if depth else turn, rows)
            after.append(remembered)
        return rows.unpack(model.head(model.nf(h))), state.continued(after, 1, packing)

    return mutate(PrizmaLM, step=step)


@entry("prizma.model.step")
def window_cache_one_short() -> Operations:
    """The cache keeps one key too few."""
    return mutate(
        PrizmaBlock,
        still_in_reach=lambda block, rows: rows[
            :, :, max(rows.shape[2] - block.config.window + 2, 0) :
        ].clone(),
    )


@entry("prizma.model.step")
def window_cache_holds_32() -> Operations:
    """The cache keeps at most 32 keys, whatever the window."""
    return starts_from(
        lambda state, _: in_blocks(
            state, keys=lambda x: x[:, :, -32:], values=lambda x: x[:, :, -32:]
        )
    )


@entry("prizma.model.step", "prizma.serving.prefixes")
def window_cache_shifted_in_place() -> Operations:
    """A full cache is shifted over itself, so the newest value replaces the older ones."""

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if furthest(state.position) >= model.config.window:
            state = in_blocks(state, values=lambda x: x[:, :, -1:].expand_as(x))
        return PrizmaLM.step(model, tokens, state)

    return mutate(PrizmaLM, step=step)


@entry("prizma.model.split")
def extend_forgets_memory() -> Operations:
    """Calls of more than one token start from an empty memory."""
    return starts_from(lambda state, new: in_blocks(state, memory=lambda x: x * (new == 1)))


@entry("prizma.model.split")
def extend_forgets_window() -> Operations:
    """Calls of more than one token do not see the cached keys."""

    def dropped(rows: Tensor) -> Tensor:
        return rows[:, :, :0]

    return starts_from(
        lambda state, new: state if new == 1 else in_blocks(state, keys=dropped, values=dropped)
    )


@entry("prizma.model.split")
def extend_counts_calls() -> Operations:
    """The position advances by one per call, however many tokens that call has."""

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        logits, after = PrizmaLM.extend(model, tokens, state)
        return logits, after._replace(position=moved(state, lambda at: at + 1).position)

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.model.split")
def prefill_keeps_no_conv_history() -> Operations:
    """A call of more than one token does not store its last inputs for the convolution."""

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        logits, after = PrizmaLM.extend(model, tokens, state)
        return logits, in_blocks(after, conv_history=lambda x: x * (tokens.shape[1] == 1))

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.model.split")
def long_extend_forgets_window() -> Operations:
    """A call of more than 64 tokens is taken for a prefill, and clears the cached values."""
    return starts_from(lambda state, new: in_blocks(state, values=lambda x: x * (new <= 64)))
