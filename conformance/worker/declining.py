"""Tells an adapter's own NotImplementedError from one that a fault set off in a library."""

from __future__ import annotations

import dis
import sysconfig
from pathlib import Path

_FRAMEWORKS = ("torch", "numpy", "jax")  # wherever they lie
_INSTALLED = {"site-packages", "dist-packages"}


def is_deliberate(error: NotImplementedError, own_package: str) -> bool:
    """Whether it comes from a `raise` statement in the adapter, or in code not installed."""
    last = error.__traceback__
    assert last is not None
    while last.tb_next is not None:
        last = last.tb_next
    code = last.tb_frame.f_code
    if dis.opname[code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return False  # it came out of a call of native code, such as an operator for another dtype
    package, file = (
        last.tb_frame.f_globals.get("__name__", "").partition(".")[0],
        Path(code.co_filename),
    )
    in_python = code.co_filename.startswith(("<frozen", sysconfig.get_path("stdlib")))
    in_a_library = package in _FRAMEWORKS or in_python or bool(_INSTALLED & set(file.parts))
    return package in (own_package, "seqconform") or not in_a_library
