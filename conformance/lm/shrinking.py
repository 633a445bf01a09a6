"""Shortens a failing case: to one scenario, then to the fewest and smallest calls that fail."""

from collections.abc import Callable, Iterator
from typing import Any

from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.sessions import Session

_FOR_A_WINDOW = (1, 2, 3, 5, 8, 12, 20)
_ROUNDS = 2
# By call: the places of its counts and lengths, or of lists of them.
_SIZES = {
    **dict.fromkeys(("start", "steps", "extend", "unpositioned"), (2,)),
    **dict.fromkeys(("pad", "score"), (3,)),
    "causal": (2, 3),
    "draft": (3, 4),
    "generate": (3, 4),
}


def shrink(case: Case, fails: Callable[[Case], bool]) -> None:
    """`fails` keeps the last case that it said yes to."""
    tried: dict[str, bool] = {}

    def still_fails(session: Session) -> bool:
        if (key := repr(session)) not in tried:
            tried[key] = fails(case | {"scenarios": [session]})
        return tried[key]

    session: Session = next(filter(still_fails, case["scenarios"]), [])
    for _ in range(_ROUNDS if session else 0):
        for number in list(dict.fromkeys(call[1] for call in session if call[1]))[::-1]:
            if still_fails(fewer := [call for call in session if call[1] != number]):
                session = fewer
        for place in reversed(range(1, len(session))):
            if still_fails(fewer := session[:place] + session[place + 1 :]):
                session = fewer
        for place in range(len(session)):
            while smaller := next(filter(still_fails, _with_smaller_call(session, place)), None):
                session = smaller


def _with_smaller_call(session: Session, place: int) -> Iterator[Session]:
    call = session[place]
    for slot in _SIZES.get(call[0], ()):
        for value in _smaller(call[slot]):
            yield [
                *session[:place],
                [*call[:slot], value, *call[slot + 1 :]],
                *session[place + 1 :],
            ]


def _smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, str):
        yield from _FOR_A_WINDOW
    elif isinstance(value, int):
        yield from sorted({each for each in (1, 2, value // 2, value - 1) if 0 < each < value})
    else:
        for place in range(len(value) if len(value) > 1 else 0):
            yield value[:place] + value[place + 1 :]
        for place, each in enumerate(value):
            for less in _smaller(each):
                yield [*value[:place], less, *value[place + 1 :]]
