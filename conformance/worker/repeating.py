"""Looks for a race. The worker does this beside the adapter, and the grader for other programs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np


def furthest(first: list[Any], again: Callable[[], list[Any]], seconds: float) -> list[Any]:
    """Of the results that `again` gives within so long, those furthest from `first`."""
    found, largest, until = first, 0.0, time.monotonic() + seconds
    while True:
        results = again()
        distance = max(map(_distance, first, results))
        if distance > largest:
            found, largest = results, distance
        if time.monotonic() > until:
            return found


def _distance(first: Any, again: Any) -> float:
    if np.array_equal(first, again):
        return 0.0
    if first.shape != again.shape:
        return np.inf
    return float(np.nan_to_num(np.abs(again - first).max() / np.abs(first).max(), nan=np.inf))
