"""Tells when a worker and the processes that it started hold too much memory."""

import time

import psutil

_REST = 50  # after a survey, for so many times its cost: it may take 2% of a core


class MemoryLimit:
    """On the descendants of `keeper`, where a page that several of them share counts once."""

    def __init__(self, keeper: psutil.Process, limit: float) -> None:
        self._keeper, self._limit = keeper, limit
        self._largest: psutil.Process | None = None
        self._next_survey = 0.0
        self._suspected = False

    def exceeded(self) -> bool:
        """Cheap enough to ask at any rate: between surveys it reads one process's counter."""
        if self._largest and _resident(self._largest) > self._limit:
            return True
        if time.monotonic() < self._next_survey:
            return False
        started = time.thread_time()
        over = self._survey()
        # While processes fork or end, a page may be counted twice. So look again before judging.
        confirmed, self._suspected = over and self._suspected, over
        if self._largest and not over:
            self._next_survey = time.monotonic() + _REST * (time.thread_time() - started)
        return confirmed

    def resident(self) -> int:
        return sum(map(_resident, self._keeper.children(recursive=True)))

    def _survey(self) -> bool:
        resident = {each: _resident(each) for each in self._keeper.children(recursive=True)}
        self._largest = max(resident, key=resident.__getitem__, default=None)
        # Shares take a walk of the page tables, so they are read only if they could decide.
        return sum(resident.values()) > self._limit and sum(map(_share, resident)) > self._limit


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _share(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except (psutil.Error, AttributeError):  # only Linux tells, and not of another user's process
        return _resident(process)
