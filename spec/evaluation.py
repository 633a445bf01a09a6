"""How the equations are being run: with which stand-ins, and with what rounding.

Equations are plain functions that call one another, in plug-ins too, so this cannot be passed in.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias

from seqconform.spec.tensor import Array

Replacements: TypeAlias = Mapping[Callable[..., Any], Callable[..., Any]]
"""For a `replaceable` equation, what to call in its place, with that equation as first argument."""


class Rounding(Protocol):
    sample: int  # each is another way for the roundings to fall

    def to_float32(self, values: Array) -> Array: ...


@dataclasses.dataclass(frozen=True)
class Evaluation:
    replacements: tuple[Replacements, ...] = ()
    rounding: Rounding | None = None  # None: exactly, in float64


_current: ContextVar[Evaluation] = ContextVar("evaluation", default=Evaluation())  # noqa: B039
current = _current.get


@contextlib.contextmanager
def within(**changes: Any) -> Iterator[None]:
    token = _current.set(dataclasses.replace(current(), **changes))
    try:
        yield
    finally:
        _current.reset(token)
