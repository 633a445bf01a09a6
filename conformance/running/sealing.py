"""Hides what a user's machine could change a pytest run with."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def sealed() -> Iterator[None]:
    """Hide pytest's variables, the user's folder (it may shadow our packages) and its printing."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PYTEST_")}
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.chdir(scratch),
            Path(os.devnull).open("w") as nowhere,
            contextlib.redirect_stdout(nowhere),
        ):
            yield
    finally:
        os.environ.update(hidden)
