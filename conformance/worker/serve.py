"""The worker's loop: one reply to each request on standard input."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal
import sys

from . import wire
from .host import Host
from .tuning import importing, tune_this_process


def serve(target: str, directory: str | None = None) -> None:
    # The protocol moves to private descriptors: the adapter may print, or read its input.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):  # they go to the grader, and not to the user's terminal
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # asked for before a hung worker is killed

    tune_this_process()
    host, has_loaded = Host(target, directory), False
    while True:
        try:
            request = wire.receive(requests)
        except EOFError:
            return
        if request.get("action") == "load":
            if has_loaded:  # what the last load left may hold a model
                gc.unfreeze()
                gc.collect()
            with importing():
                reply, has_loaded = host.answer(request), True
                gc.freeze()  # a library may collect on every call, and need not walk all of this
        else:
            reply = host.answer(request)
        wire.send(replies, reply)
        del request, reply  # or their arrays would stay while the next ones arrive
