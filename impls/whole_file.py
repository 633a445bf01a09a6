"""Replaces a file in one step, so that a killed process leaves the earlier file and no other."""

import os
import secrets
import shutil
from pathlib import Path


def write_whole(target: Path, content: bytes) -> None:
    """An earlier file keeps its permissions, and a new one gets the usual ones."""
    draft = target.with_name(f".checkpoint-{secrets.token_hex(8)}")
    mode = 0o600 if target.exists() else 0o666
    try:
        try:  # a file without a name vanishes with its process
            descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, mode)
        except (AttributeError, OSError):  # only Linux has them, and not on NFS
            descriptor = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
            if not draft.exists():  # `src_dir_fd` selects the system call that follows the link
                os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
