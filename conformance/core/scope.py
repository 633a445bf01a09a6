"""What cases are drawn for and judged at: the run's precision, profile, seed and sizes.

A spec's strategies and oracles are built when it is imported, from public functions such as `sizes`
and `normal` that take no run. So this one value is ambient; all else of a run is passed in.
"""

import bisect
import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from seqconform.conformance.core.results import Dtype, Profile

SMALL = 16  # about what a size is in a size case that does not name it
_DEAR_GROWTH = 64  # as with heads of 128 by 128

Value = TypeVar("Value")
Supported: TypeAlias = Mapping[str, Sequence[Any]]
"""By the name of a size: its values, with numbers in ascending order."""

Ties: TypeAlias = Mapping[str, str]
"""By the name of an axis: another, which it must equal, as in "W" or "W-1"."""


def split_tie(tie: str) -> tuple[str, int]:
    """The other axis, and what is added to it."""
    found = re.fullmatch(r"(\w+) *([+-]) *([0-9]{1,6})", tie)
    return (found[1], int(found[2] + found[3])) if found else (tie, 0)


def tied_sizes(ties: Ties, sizes: Mapping[str, Any]) -> dict[str, Any]:
    """What each tied axis must be, where `sizes` has the axis that it follows."""
    parsed = {name: split_tie(tie) for name, tie in ties.items()}
    return {name: sizes[to] + more for name, (to, more) in parsed.items() if to in sizes}


@dataclass(frozen=True)
class Scope:
    dtype: Dtype = "float32"
    wide: frozenset[str] = frozenset()  # the names of the values that stay float32
    profile: Profile = "standard"
    seed: str = ""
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


def by_profile(usual: Value, deep: Value) -> Value:
    return deep if current().profile == "deep" else usual


def is_sparing() -> bool:
    """Whether SUPPORTS makes every case of a kernel dear, so that only `deep` has them all."""
    least = (sizes[0] for name, sizes in current().supported.items() if name.isupper())
    growth = math.prod(max(1, size / SMALL) for size in least if type(size) is int)
    return growth >= _DEAR_GROWTH and current().profile != "deep"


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
