"""Tells new output files from those that an earlier run of the user's program left behind."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from seqconform.conformance.core import ownership
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import write_atomically
from seqconform.conformance.report import wording

RECORD = ".seqconform-checked.txt"  # a line for each file that was judged: name, size, mtime


@contextlib.contextmanager
def judged_once(outputs: Path, names: Iterable[str]) -> Iterator[None]:
    """Refuse files that have been judged and not written since. Afterwards, these count as such."""
    record = outputs / RECORD
    lines = ownership.text_of(record).splitlines()
    judged = {line.split()[0]: line for line in lines if line.strip() and line[0] != "#"}
    present = {name: line for name in names if (line := _line(outputs / name))}
    if stale := [name for name, line in present.items() if judged.get(name) == line]:
        raise CannotGrade(
            f"in {outputs}, {len(stale)} of {len(present)} files have not been written since they "
            f"were last checked: {wording.some(stale)}. They may be left from an earlier run, so "
            "run your program again. To judge the same files again, pass --same-outputs"
        )
    yield
    if not present:
        return
    try:
        if not ownership.may_write(record, ownership.is_stamped):
            raise CannotGrade(f"{record} has been edited")
        write_atomically(record, ownership.stamped(RECORD, "\n".join((judged | present).values())))
    except CannotGrade as error:
        raise CannotGrade(
            f"{error}. It tells new outputs from old ones; to do without it, pass --same-outputs"
        ) from None


def _line(file: Path) -> str:
    try:
        status = file.stat()
    except OSError:  # the file's clause will say so
        return ""
    return f"{file.name} {status.st_size} {status.st_mtime_ns}"
