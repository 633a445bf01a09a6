"""What the strategies draw for: the run's profile, the supported sizes, and pinned values."""

import bisect
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from seqconform.conformance.adapters.supports import Supported, Ties
from seqconform.conformance.core.results import Profile


@dataclass(frozen=True)
class Scope:
    profile: Profile = "standard"
    supported: Supported = field(default_factory=dict)
    ties: Ties = field(default_factory=dict)
    pinned: Mapping[str, Any] = field(default_factory=dict)  # these replace the drawn values


_scope: ContextVar[Scope] = ContextVar("scope", default=Scope())  # noqa: B039 (it is immutable)
current = _scope.get


@contextlib.contextmanager
def within(**changes: Any) -> Iterator[None]:
    token = _scope.set(dataclasses.replace(current(), **changes))
    try:
        yield
    finally:
        _scope.reset(token)


def pinned_or(name: str, drawn: Any) -> Any:
    return current().pinned.get(name, drawn)


def fit(name: str, drawn: Any) -> Any:
    """The value that a size takes: the pinned or the drawn one, moved to a supported one."""
    value, supported = pinned_or(name, drawn), current().supported.get(name)
    if supported is None or value in supported:
        return value
    if type(value) is not int or type(supported[-1]) is not int:
        return supported[0]
    place = bisect.bisect(supported, value)
    # Most draws are below a kernel's least size. They share its first two, if both are cheap.
    if place == 0 and len(supported) > 1 and supported[1] <= 2 * supported[0]:
        place = value % 2
    return supported[min(place, len(supported) - 1)]
