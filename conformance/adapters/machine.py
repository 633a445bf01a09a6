"""The cores and the memory that this process may use. A container has fewer than its host."""

import contextlib
import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
# In version 2 of cgroups, and in version 1.
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
_MEMORY_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = (numbers for names in _QUOTAS if (numbers := _limits(*names)))
    return min([allowed or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def free_bytes() -> int:
    limits = (limit for name in _MEMORY_LIMITS for limit in _limits(name))
    return min([psutil.virtual_memory().available, *limits])


def _limits(*names: str) -> list[int]:
    """The numbers in these files. There are none if the files say "max" or -1, or are absent."""
    with contextlib.suppress(OSError):
        words = [word for name in names for word in (_CGROUP / name).read_text("ascii").split()]
        if all(map(str.isdecimal, words)):
            return list(map(int, words))
    return []
