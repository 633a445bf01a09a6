"""The state that the engine owns: buffers of fixed shape and address, which a step writes in place.

A caller's state is copied into the first rows of the buffers, and the next one is copied out. Only
`generate`, whose states nobody else sees, keeps its state in the buffers from step to step.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from seqconform.impls.torch_internals import clone_tensors, copy_all, mark_static, zero_all

SMALLEST_CAPACITY = 256
MOST_SPARE = 8  # sets of buffers that a model keeps

Shapes = Callable[[int], Sequence[tuple[int, ...]]]  # of a state's tensors, after so many tokens


class _Owned(NamedTuple):
    key: Hashable
    buffers: list[Tensor]


# Kept beside the models, which can then be copied and pickled like any other.
_SPARE: "WeakKeyDictionary[nn.Module, dict[Hashable, _Owned]]" = WeakKeyDictionary()
_LENT: ContextVar[dict[int, _Owned] | None] = ContextVar("lent", default=None)  # by address


def step(
    model: nn.Module,
    run: Callable[[list[Tensor]], Any],
    state: Sequence[Tensor],
    shapes: Shapes,
    length: int = 0,
    grows: bool = True,
) -> tuple[Any, list[Tensor]]:
    """What `run` returns on buffers that hold `state`, and the state that it leaves in them.

    The state's longest row has `length` tokens, and one more afterwards if it `grows`.
    """
    if [tensor.shape for tensor in state] != (filled := shapes(length)):
        raise ValueError("state comes from a model with another config, or its tensors disagree")
    room, device = shapes(max(SMALLEST_CAPACITY, 1 << length.bit_length())), state[0].device
    stream = torch.cuda.current_stream(device) if state[0].is_cuda else None  # two would race
    key, lent = (stream, state[0].dtype, *room), _LENT.get()
    owned = lent.pop(state[0].data_ptr(), None) if lent else None
    if owned is None or owned.key != key:
        # One thread gets a spare set, and any other makes its own.
        owned = _SPARE.setdefault(model, {}).pop(key, None)
        owned = owned or _Owned(key, list(map(mark_static, map(Tensor.new_empty, state, room))))
        # A masked row still meets a weight of 0, so it must be finite.
        zero_all(owned.buffers)
        copy_all(_corners(owned.buffers, filled), list(state))
    result, after = run(owned.buffers), _corners(owned.buffers, shapes(length + grows))
    if lent is None:
        after = [tensor.clone() for tensor in after]
        _give_back(model, owned)
    else:
        lent[after[0].data_ptr()] = owned
    return result, after


def lending(generate: Callable[..., Any]) -> Any:
    """`generate`, inside which `step` returns views of the buffers and next overwrites them."""

    @functools.wraps(generate)
    def call(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        # Code that overrides a method would see the states in between, and may keep them.
        overridden = not type(self).__module__.startswith(f"{__package__}.") or any(
            callable(getattr(type(self), name, None)) for name in vars(self)
        )
        lent: dict[int, _Owned] = {}
        token = _LENT.set(None if overridden else lent)
        try:
            result = generate(self, *arguments, **options)
            return clone_tensors(result) if lent else result
        finally:
            _LENT.reset(token)
            for owned in lent.values():
                _give_back(self, owned)

    return call


def discard(model: nn.Module) -> None:
    _SPARE.pop(model, None)


def parts(buffer: Tensor) -> list[Tensor]:
    """Its slices along the first axis, each as a buffer of its own."""
    return [mark_static(part.detach()) for part in buffer]


def _corners(buffers: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    return [it.as_strided(shape, it.stride()) for it, shape in zip(buffers, shapes, strict=True)]


def _give_back(model: nn.Module, owned: _Owned) -> None:
    spare = _SPARE.setdefault(model, {})
    spare[owned.key] = owned
    for key in list(spare)[:-MOST_SPARE]:
        spare.pop(key, None)
