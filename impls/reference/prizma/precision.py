"""Keeps the scans and the window out of half precision."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from seqconform.impls.reference.layers import widened

P = ParamSpec("P")
R = TypeVar("R")


def in_full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Widen positional tensors to at least float32, and hold autocast off during the call."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> R:
        wide: Any = [widened(arg) if isinstance(arg, Tensor) else arg for arg in args]
        with torch.autocast(wide[0].device.type, enabled=False):
            return function(*wide, **kwargs)

    return call
