"""The worker's parent, which sees to it that nothing an adapter starts outlives the run.

On Linux orphans pass to it, so even a daemon stays among its descendants. It runs no adapter's
code, so it is still there after a crash, and after the grader has been killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys
import threading
import time
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_POLL_SECONDS = 0.1


def fork_worker() -> None:
    """Returns in the worker only. This process waits for it, clears up, and ends as it did."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    worker = os.fork()
    if worker == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return
    for ignored in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # as sent to a whole group
        signal.signal(ignored, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, lambda number, _: _send(worker, number))
    threading.Thread(target=_kill_once_the_grader_is_gone, args=(worker,), daemon=True).start()
    ended = status = 0
    while ended != worker:
        ended, status = os.wait()
    # The children of each that is killed become ours, for the next round.
    while killed := [child for child in _children() if _send(child, signal.SIGKILL)]:
        for child in killed:
            os.waitpid(child, 0)
    _end_with(status)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _send(process: int, number: int) -> bool:
    try:
        os.kill(process, number)
    except OSError:  # it has ended, or belongs to another user
        return False
    return True


def _kill_once_the_grader_is_gone(worker: int) -> None:
    requests = select.poll()
    requests.register(sys.stdin, select.POLLHUP)
    # One long wait would not do: on macOS the first request uses it up, and it never ends.
    while not any(events & select.POLLHUP for _, events in requests.poll(0)):
        time.sleep(_POLL_SECONDS)
    if sys.platform != "linux":  # orphans do not pass to us there, so end our whole group
        _send(-os.getpid(), signal.SIGKILL)
    _send(worker, signal.SIGKILL)


def _children() -> list[int]:
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():  # noqa: PTH208
        with contextlib.suppress(OSError, ValueError):
            stat = Path("/proc", str(int(name)), "stat").read_bytes()  # pid (name) state parent ...
            _, parent, *_ = stat.rpartition(b")")[2].split()
            if int(parent) == os.getpid():
                found.append(int(name))
    return found


def _end_with(status: int) -> None:
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the worker's dump is the one to keep
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        signal.raise_signal(os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
