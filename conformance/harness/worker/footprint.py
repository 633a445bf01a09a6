"""Measures the memory behind an object without knowing its structure."""

from __future__ import annotations

import gc
import types
from typing import Any

import numpy as np

from .conversion import is_tensor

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
        elif isinstance(value, np.ndarray):
            total += value.nbytes
        elif isinstance(value, (bytes, bytearray)):
            total += len(value)
        else:
            pending.extend(gc.get_referents(value))
    return total + sum(storages.values())
