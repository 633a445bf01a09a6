"""Measures time and memory."""

import ctypes
import gc
import platform
import re
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from benchmarks.case import Contender, Prepare


@dataclass(frozen=True)
class Entry:
    """A contender at one setting and thread count."""

    setting: str
    prepare: Prepare
    threads: int


@dataclass(frozen=True)
class Stopwatch:
    device: torch.device
    threads: tuple[int, ...]  # the counts to try, in rising order
    rounds: int = 7
    turn: float = 0.25  # seconds for which a contender keeps repeating its call
    clock: Callable[[], float] = field(default=perf_counter)

    def now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return self.clock()

    def call(self, entry: Entry) -> tuple[float, Any]:
        """The seconds that one call takes, and its result."""
        torch.set_num_threads(entry.threads)
        timed = entry.prepare()
        start = self.now()
        result = timed()
        return self.now() - start, result

    def sample(self, entry: Entry) -> float:
        """The median over one turn, which is at least one call."""
        end = self.now() + self.turn
        seconds = [self.call(entry)[0]]
        while self.now() < end:
            seconds.append(self.call(entry)[0])
        return statistics.median(seconds)

    def tune(self, contender: Contender) -> Entry:
        """The fastest setting on all threads, and then its fastest thread count."""

        def warm_time(entry: Entry) -> float:
            return min(self.call(entry)[0], self.sample(entry))

        *fewer, most = self.threads
        entries = [Entry(*setting, most) for setting in contender.settings.items()]
        times = {entry: warm_time(entry) for entry in entries}
        best = min(times, key=times.__getitem__)
        for threads in fewer:
            entry = Entry(best.setting, best.prepare, threads)
            times[entry] = warm_time(entry)
        return min(times, key=times.__getitem__)

    def interleave(self, entries: Mapping[str, Entry]) -> dict[str, list[float]]:
        """One sample per entry and round. Each round starts with the next entry."""
        names = list(entries)
        samples: dict[str, list[float]] = {name: [] for name in names}
        for number in range(self.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(self.sample(entries[name]))
        return samples

    def peak_bytes(self, entry: Entry) -> int | None:
        """The most memory that one call adds; None where the system does not tell."""
        torch.set_num_threads(entry.threads)
        timed = entry.prepare()
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            before = torch.cuda.memory_allocated(self.device)
            timed()
            return torch.cuda.max_memory_allocated(self.device) - before
        if platform.libc_ver()[0] != "glibc":
            return None
        # Resident memory, since torch's own counters miss what a C++ kernel allocates.
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _resident_peak()
        timed()
        return max(_resident_peak() - before, 0)


def _resident_peak() -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
