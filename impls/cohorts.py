"""Batches whose rows are at different positions, built from a model's ordinary states.

A cohort is the rows that one ordinary state holds. A call runs once per cohort and on real tokens
alone, so no architecture has to know about pads.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor


class RowHooks(Protocol):
    """See `LanguageModel`."""

    def locate(self, state: Any) -> tuple[int, Hashable]: ...
    def take_rows(self, states: Sequence[Any], rows: Tensor) -> Any: ...
    def init_state(self, batch: int) -> Any: ...


class Cohort(NamedTuple):
    rows: tuple[int, ...]  # ascending: where in the batch each row of `state` belongs
    state: Any


@dataclass(frozen=True, eq=False)
class UnevenState:
    """Two or more cohorts, which hold each row of a batch once. An immutable value."""

    cohorts: tuple[Cohort, ...]


def gather_rows(tensors: Sequence[Tensor], rows: Tensor, axis: int = 0) -> Tensor:
    """A copy of `rows` of the tensors, which are laid end to end along `axis`."""
    whole = tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), axis)
    return whole.index_select(axis, rows.to(whole.device))


def select(model: RowHooks, state: Any, rows: Tensor) -> Any:
    cohorts = _cohorts_of(model, state)
    sources = _checked_rows(rows, _batch(cohorts))
    selected = []
    for cohort in cohorts:
        places = {row: place for place, row in enumerate(cohort.rows)}
        if taken := {new: places[old] for new, old in enumerate(sources) if old in places}:
            selected.append(Cohort(tuple(taken), _take(model, [cohort.state], [*taken.values()])))
    return _state_of(selected)


def extend_padded(
    model: RowHooks, extend: Callable[[Tensor, Any], Any], tokens: Tensor, mask: Tensor, state: Any
) -> tuple[Tensor, Any]:
    """One `extend` for each cohort and number of real tokens in it."""
    _check_batch(tokens, _cohorts_of(model, state))
    return advance_runs(model, extend, tokens, state, *_checked_runs(mask, tokens))


def advance_runs(
    model: RowHooks,
    extend: Callable[[Tensor, Any], Any],
    tokens: Tensor,
    state: Any,
    starts: list[int],
    lengths: list[int],
) -> tuple[Tensor, Any]:
    """Row i consumes `lengths[i]` tokens, or none, from column `starts[i]`."""
    cohorts = _cohorts_of(model, state)
    width, flat = tokens.shape[1], tokens.flatten()
    scores, cells, after = [], [], []
    for cohort in cohorts:
        by_length = defaultdict(list)
        for place, row in enumerate(cohort.rows):
            by_length[int(lengths[row])].append(place)
        for length, places in by_length.items():
            rows = tuple(cohort.rows[place] for place in places)
            before = cohort.state if rows == cohort.rows else _take(model, [cohort.state], places)
            if not length:
                after.append(Cohort(rows, before))
                continue
            firsts = torch.tensor([row * width + starts[row] for row in rows], device=flat.device)
            real = firsts[:, None] + torch.arange(length, device=flat.device)
            logits, longer = _run(extend, flat[real], Cohort(rows, before))
            scores.append(logits.flatten(0, 1))
            cells.append(real.flatten())
            after.append(Cohort(rows, longer))
    packed = torch.cat(scores)
    logits = packed.new_zeros(len(flat), packed.shape[1]).index_copy_(0, torch.cat(cells), packed)
    return logits.unflatten(0, tokens.shape), _state_of(_merged(model, after))


def continue_each(
    method: Callable[[Tensor, Any], Sequence[Any]], tokens: Tensor, state: UnevenState
) -> tuple[Any, ...]:
    """Run `method`, which returns tensors [B,...] and then a state, on every cohort."""
    _check_batch(tokens, state.cohorts)
    outputs, after = [], []
    for cohort in state.cohorts:
        *tensors, longer = _run(method, tokens[list(cohort.rows)], cohort)
        outputs.append(tensors)
        after.append(Cohort(cohort.rows, longer))
    order = torch.tensor([row for cohort in after for row in cohort.rows]).argsort()
    return *(gather_rows(parts, order) for parts in zip(*outputs, strict=True)), _state_of(after)


def _run(method: Callable[[Tensor, Any], Any], tokens: Tensor, cohort: Cohort) -> Any:
    try:
        return method(tokens, cohort.state)
    except ValueError as error:
        error.add_note(f"Here tokens is rows {list(cohort.rows)} of the batch, without any pads.")
        raise


def _cohorts_of(model: RowHooks, state: Any) -> Sequence[Cohort]:
    """Also checks that the state is one of `model`."""
    if isinstance(state, UnevenState):
        for cohort in state.cohorts:
            model.locate(cohort.state)
        return state.cohorts
    try:
        batch, _ = model.locate(state)
    except TypeError as error:
        if type(state) is type(model.init_state(1)):
            raise _own_state(model, state) from error
        raise
    return [Cohort(tuple(range(batch)), state)]


def _state_of(cohorts: Sequence[Cohort]) -> Any:
    return cohorts[0].state if len(cohorts) == 1 else UnevenState(tuple(cohorts))


def _merged(model: RowHooks, cohorts: Sequence[Cohort]) -> list[Cohort]:
    """One cohort for each position."""
    by_position = defaultdict(list)
    for cohort in cohorts:
        by_position[model.locate(cohort.state)[1]].append(cohort)
    merged = []
    for together in by_position.values():
        if len(together) == 1:
            merged += together
            continue
        rows = [row for cohort in together for row in cohort.rows]
        order = sorted(range(len(rows)), key=rows.__getitem__)
        states = [cohort.state for cohort in together]
        merged.append(Cohort(tuple(sorted(rows)), _take(model, states, order)))
    return merged


def _take(model: RowHooks, states: Sequence[Any], rows: list[int]) -> Any:
    taken = model.take_rows(states, torch.tensor(rows))
    if type(taken) is not type(states[0]):  # an inherited hook would drop what a subclass added
        raise _own_state(model, states[0])
    return taken


def _own_state(model: RowHooks, state: Any) -> NotImplementedError:
    return NotImplementedError(
        f"{type(model).__name__} has a state of its own ({type(state).__name__}), so it must "
        "override locate and take_rows to offer select and extend_padded"
    )


def _batch(cohorts: Sequence[Cohort]) -> int:
    return sum(len(cohort.rows) for cohort in cohorts)


def _check_batch(tokens: Tensor, cohorts: Sequence[Cohort]) -> None:
    if len(tokens) != _batch(cohorts):
        raise ValueError(f"tokens has {len(tokens)} rows, but the state has {_batch(cohorts)}")


def _checked_rows(rows: Tensor, batch: int) -> list[int]:
    if not isinstance(rows, Tensor):
        raise TypeError(f"rows must be a tensor, not {type(rows).__name__}")
    if rows.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"rows must be int64 or int32, not {rows.dtype}")
    if rows.ndim != 1 or len(rows) == 0:
        raise ValueError(f"rows must have shape [count], at least 1, not {list(rows.shape)}")
    listed = rows.tolist()
    for extreme in (min(listed), max(listed)):
        if not 0 <= extreme < batch:
            raise ValueError(f"rows holds {extreme}, but the state has rows 0 to {batch - 1}")
    return listed


def _checked_runs(mask: Tensor, tokens: Tensor) -> tuple[list[int], list[int]]:
    """The column of each row's first real token, and how many it has."""
    if not isinstance(mask, Tensor):
        raise TypeError(f"mask must be a tensor, not {type(mask).__name__}")
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must be bool, not {mask.dtype}")
    if mask.shape != tokens.shape:
        raise ValueError(
            f"mask must have the shape of tokens, {list(tokens.shape)}, not {list(mask.shape)}"
        )
    runs = mask[:, 0] + (mask[:, 1:] & ~mask[:, :-1]).sum(1)
    for row, count in enumerate(runs.tolist()):
        if count == 0:
            raise ValueError(f"row {row} of mask has no real token; drop that row with select")
        if count > 1:
            raise ValueError(f"row {row} of mask has a pad between two real tokens")
    return mask.int().argmax(1).tolist(), mask.sum(1).tolist()
