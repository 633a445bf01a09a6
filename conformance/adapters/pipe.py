"""A worker's standard output, which ends when a message stops short."""

import contextlib
import io
import os
import select
from typing import Any

import psutil

STALL_SECONDS = 2.0
_IDLE_SHARE = 0.02  # of a core
_LARGEST_READ = 2**30  # macOS refuses one of 2 GiB


class Replies(io.RawIOBase):
    """A program that has sent too little goes back to waiting, and so would we."""

    def __init__(self, descriptor: int, keeper: psutil.Process) -> None:
        self._descriptor, self._keeper = descriptor, keeper
        self.begun = False  # whether any of the awaited reply has come
        self.stalled = False
        self.awaited = True  # if not, a read gets only what is there already

    def readable(self) -> bool:
        return True

    def has_more(self, seconds: float = 0.0) -> bool:
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(1000 * seconds))

    def readinto(self, buffer: Any) -> int | None:
        if not self.awaited and not self.has_more():
            return None
        while self.begun and not self.has_more(STALL_SECONDS / 20):
            before, _ = self._activity()
            if not self.has_more(STALL_SECONDS):
                after, running = self._activity()
                self.stalled = not running and after - before < _IDLE_SHARE * STALL_SECONDS
            if self.stalled:
                return 0
        count = os.readv(self._descriptor, [memoryview(buffer)[:_LARGEST_READ]])
        self.begun = True
        return count

    def _activity(self) -> tuple[float, bool]:
        """The processes' CPU time so far, and whether any of them is waiting for more."""
        seconds, running = 0.0, False
        with contextlib.suppress(psutil.Error):
            for process in self._keeper.children(recursive=True):
                seconds += sum(process.cpu_times()[:2])
                running |= process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        return seconds, running
