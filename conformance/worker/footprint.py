"""Measures the memory behind an object or a call without knowing its structure."""

from __future__ import annotations

import gc
import tracemalloc
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .frameworks import is_jax_array, is_tensor

_REFERENCE_BYTES = 8
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType)


def footprint(roots: list[Any]) -> int:
    """Bytes of all reachable arrays (a view counts as its whole buffer), plus the references."""
    total = 0
    seen: dict[int, Any] = {}  # holds each object, so that no id is used twice
    storages: dict[int, int] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        total += _REFERENCE_BYTES
        if id(value) in seen or isinstance(value, _CODE):
            continue
        seen[id(value)] = value
        if is_tensor(value):
            storage = value.untyped_storage()
            storages[storage.data_ptr()] = storage.nbytes()
        elif isinstance(value, np.ndarray) and value.base is not None:
            pending.append(value.base)
        elif isinstance(value, np.ndarray) or is_jax_array(value):
            total += value.nbytes
        elif isinstance(value, (bytes, bytearray)):
            total += len(value)
        else:
            pending.extend(gc.get_referents(value))
    return total + sum(storages.values())


def allocated(call: Callable[[], Any], torch: Any) -> list[int]:
    """Bytes that `call` takes: in each torch operator, or at NumPy's peak without torch."""
    if torch is not None:
        with torch.autograd.profiler.profile(profile_memory=True) as profile, torch.no_grad():
            call()
        return [max(e.cpu_memory_usage, _device_bytes(e)) for e in profile.function_events]
    tracemalloc.start()
    try:
        call()
        return [tracemalloc.get_traced_memory()[1]]
    finally:
        tracemalloc.stop()


def _device_bytes(event: Any) -> int:
    """Up to torch 2.3 this has CUDA's name, which later versions warn about."""
    renamed = hasattr(event, "device_memory_usage")
    return event.device_memory_usage if renamed else event.cuda_memory_usage
