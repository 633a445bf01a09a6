"""Keeps code that runs in our own process from ending it with the status of a pass."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import NoReturn
from unittest import mock

from seqconform.conformance.report.terminal import say


@contextlib.contextmanager
def failing_on_exit() -> Iterator[None]:
    """Within this, `os._exit` and C's `exit` end this process with 1. Its children are left be."""
    process, leave, watching = os.getpid(), os._exit, True

    def fail(status: int = 0) -> NoReturn:
        if os.getpid() == process:
            say("seqconform: the adapter ended the process before it answered", "red", error=True)
            status = 1
        leave(status)

    def at_exit(_: object) -> None:
        if watching and os.getpid() == process:
            fail()

    # A handler is withdrawn by running it, together with all others of the same owner.
    libc, handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(at_exit)
    owner = ctypes.c_void_p(id(handler))
    libc["__cxa_atexit"](handler, None, owner)
    try:
        with mock.patch("os._exit", fail):
            yield
    finally:
        watching = False
        libc["__cxa_finalize"](owner)
