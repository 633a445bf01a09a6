"""Tells the files that seqconform wrote from the user's, which no command replaces.

A text file of ours ends in a comment with a checksum of its name and its words, so it becomes the
user's once they edit or rename it. A tensor file of ours says so in its metadata.
"""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from safetensors import SafetensorError, safe_open

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import MIB, read_text

CASE_KEY, VECTOR_KEY = "seqconform.case", "seqconform.vector"
LARGEST_TEXT = 64 * MIB
_COMMENTS = {".py": "# {}", ".sh": "# {}", ".txt": "# {}", ".c": "// {}"}
_MARKUP_COMMENT = "<!-- {} -->"

IsOurs = Callable[[Path], bool]


def _stamp(name: str, text: str) -> str:
    # Git and editors change line ends and trailing spaces unasked, so spacing does not count.
    words = os.fsencode(name) + " ".join(text.split()).encode()
    comment = _COMMENTS.get(Path(name).suffix, _MARKUP_COMMENT)
    return comment.format(f"seqconform {hashlib.sha256(words).hexdigest()[:16]}")


def stamped(name: str, text: str) -> str:
    return f"{text.rstrip()}\n\n{_stamp(name, text)}\n"


def text_of(file: Path) -> str:
    """Empty if it cannot be a text of ours."""
    try:
        return read_text(file, LARGEST_TEXT) if file.is_file() else ""
    except CannotGrade:
        return ""


def is_stamped(file: Path) -> bool:
    text, _, last_line = text_of(file).rstrip().rpartition("\n")
    return last_line == _stamp(file.name, text)


def has_metadata(file: Path, key: str) -> bool:
    try:
        with safe_open(file, framework="numpy") as tensors:
            return key in (tensors.metadata() or {})
    except (OSError, SafetensorError):
        return False


def may_write(path: Path, is_ours: IsOurs) -> bool:
    """Whether nothing is there, or a file of ours. We make no links, so a link is the user's."""
    return not os.path.lexists(path) or (path.is_file() and not path.is_symlink() and is_ours(path))


def require_writable(path: Path, is_ours: IsOurs, option: str = "--out") -> None:
    if not may_write(path, is_ours):
        kind = "a link" if path.is_symlink() else "a folder" if path.is_dir() else None
        what = kind or "a file that seqconform did not write, or that has been edited since"
        raise CannotGrade(
            f"{path} is in the way: it is {what}. Move it, or choose another {option}"
        )


def require_plain_folder(path: Path) -> None:
    """For a folder whose name we chose. It need not exist."""
    if path.is_symlink() or (os.path.lexists(path) and not path.is_dir()):
        raise CannotGrade(
            f"{path} is in the way: seqconform needs a folder of its own there. "
            "Move it, or choose another --out"
        )


def remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it. If it is new and stays empty, it goes again.

    The lock is the kernel's, on the folder itself, so not even a killed run leaves one behind.
    """
    new = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotGrade(
                f"another run is writing into {folder}. Wait for it, or choose another --out"
            ) from None
        except OSError as error:
            why = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise CannotGrade(f"cannot write into {folder}: {why}") from None
        stack.callback(remove_if_empty, *new)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise CannotGrade(f"cannot write into {folder}: Permission denied")
        yield
