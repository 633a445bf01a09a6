"""The worker's loop: one reply to each request on standard input."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal
import sys

from . import wire
from .host import Host


def serve(target: str, directory: str | None = None) -> None:
    # The protocol moves to private descriptors: the adapter may print, or read its input.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):  # they go to the grader, and not to the user's terminal
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # asked for before a hung worker is killed

    host = Host(target, directory)
    while True:
        try:
            request = wire.receive(requests)
        except EOFError:
            return
        loading = request.get("action") == "load"
        if loading:
            gc.unfreeze()
            gc.collect()
        wire.send(replies, host.answer(request))
        if loading:  # a library may collect on every call, and need not walk all that was imported
            gc.freeze()
