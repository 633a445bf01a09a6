"""The ways in which a case, or a whole run, can end without passing."""

import difflib
from collections.abc import Collection

from seqconform.conformance.core.results import Difference


class CannotGrade(Exception):
    """Nothing can be graded, for a reason that the user can mend."""


class NotOffered(Exception):
    """The case needs something optional, such as a method, that the adapter plainly lacks."""


class Declined(NotOffered):
    """The adapter refused a call that nothing had declared it would refuse."""


class Violation(Exception):
    """The implementation gave a wrong result."""

    def __init__(self, message: str, difference: Difference | None = None) -> None:
        super().__init__(message)
        self.difference = difference


class Misfit(Violation):
    """A result is not of the kind or the shape that its contract gives."""


class NotFinite(Violation):
    """A result holds a NaN or an infinity."""


class Inexact(Violation):
    """Its numbers are finite and of the right shape, but further off than the limit allows."""

    difference: Difference


class OutOfRange(Exception):
    """The case or its true result does not fit the dtype, so it is drawn again."""


class Unsupported(OutOfRange):
    """The case has a size that the adapter's SUPPORTS leaves out, so it is drawn again."""


class Broke(Exception):
    """The implementation gave no result: it raised, crashed or had to be stopped."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


class Raised(Broke):
    """It raised an exception, which is the right answer to bad input."""


class Overran(Broke):
    """It ran out of time or memory, which is too costly to repeat while shrinking."""


class Stalled(Overran):
    """Its reply stopped short, which takes seconds to tell."""


class OutOfMemory(Overran):
    pass


UNUSABLE = (Broke, Misfit, NotFinite)  # worse than wrong numbers: no reading explains these


def exception_in(message: str) -> str:
    """The name of the exception that a message says the implementation raised, if any."""
    return message.partition(" raised ")[2].partition(":")[0]


def suggestion(word: str, known: Collection[str]) -> str:
    spellings = (word, word.lower())
    close = [match for each in spellings for match in difflib.get_close_matches(each, known, n=1)]
    return f" (did you mean {close[0]}?)" if close else ""
