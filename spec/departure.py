"""Known ways to depart from our equations: the other readings, and common mistakes.

The equations stay as literal as they can be. A departure stands in for some of their functions.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

from seqconform.spec.clause import Reading

Equation = TypeVar("Equation", bound=Callable[..., Any])
Replacements: TypeAlias = Mapping[Callable[..., Any], Callable[..., Any]]
"""For a `replaceable` equation, what to call in its place, with that equation as first argument."""

_in_force: ContextVar[tuple[Replacements, ...]] = ContextVar("replacements", default=())


def replaceable(equation: Equation) -> Equation:
    @functools.wraps(equation)
    def current(*arguments: Any) -> Any:
        chosen: Callable[..., Any] = equation
        for replacements in _in_force.get():
            if current in replacements:
                chosen = functools.partial(replacements[current], chosen)
        return chosen(*arguments)

    return cast(Equation, current)


@contextlib.contextmanager
def replaced(*replacements: Replacements) -> Iterator[None]:
    token = _in_force.set((*_in_force.get(), *replacements))
    try:
        yield
    finally:
        _in_force.reset(token)


@dataclass(frozen=True)
class Departure:
    says: str
    replacements: Replacements
    reading: str | None = None  # a mistake has none: no reading of the document allows it
    choice: str | None = None
    unused: tuple[str, ...] = ()  # globs of the checkpoint's tensors that then have no effect


def other_choice(
    reading: Reading, name: str, replacements: Replacements, *unused: str
) -> Departure:
    return Departure(
        f"{reading.point}: {reading.others[name]}", replacements, reading.id, name, unused
    )
