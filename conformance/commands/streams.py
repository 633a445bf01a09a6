"""Standard streams on which printing cannot fail, so that the exit status is the verdict's."""

import contextlib
import io
import sys
from typing import Any, TextIO


class _Unfailing(io.FileIO):
    """Drops what a closed pipe or a full disk will not take."""

    def write(self, data: Any, /) -> int:
        with contextlib.suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


def _unfailing(stream: TextIO) -> TextIO:
    file = io.BufferedWriter(_Unfailing(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(file, stream.encoding, "backslashreplace", line_buffering=True)


def make_unfailing() -> None:
    """A stream that was closed from the start is None, and one that a caller has set is theirs."""
    if sys.stdout is sys.__stdout__ and sys.stdout is not None:
        sys.stdout = _unfailing(sys.stdout)
    if sys.stderr is sys.__stderr__ and sys.stderr is not None:
        sys.stderr = _unfailing(sys.stderr)
