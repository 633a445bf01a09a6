"""Moves values between the wire's NumPy arrays and the adapter's own."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .wire import map_leaves


class Malformed(Exception):
    """A result is not of the kind that the contract names."""


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


class Converter:
    """Floats travel as float32. A 16-bit run's adapter sees all but wide ones in that dtype."""

    def __init__(self, framework: str, dtype: str, device: str) -> None:
        self.torch: Any = importlib.import_module("torch") if framework == "torch" else None
        self.dtype = "float32" if dtype == "tf32" else dtype
        self.device = device

    def to_adapter(self, array: NDArray[Any], wide: bool = False) -> Any:
        name = self.dtype if array.dtype.kind == "f" and not wide else array.dtype.name
        if self.torch is None:
            return array.astype(name, order="C")
        tensor, dtype = self.torch.from_numpy(array), getattr(self.torch, name)
        return tensor.to(self.device, dtype, copy=True, memory_format=self.torch.contiguous_format)

    def refill(self, given: Any, array: NDArray[Any]) -> Any:
        """Put new values in an argument of an earlier call, keeping its address."""
        given[...] = self.to_adapter(array, wide=True)
        return given

    def still_holds(self, given: Any, array: NDArray[Any]) -> bool:
        if self.dtype != "float32" and _dtype_of(given) != "float32":
            array = _to_numpy(self.to_adapter(array))
        now = _to_numpy(given)
        if now.shape != array.shape or now.dtype != array.dtype:
            return False
        bits = f"u{array.itemsize}"
        return bool(np.array_equal(now.view(bits), array.view(bits)))

    def from_adapter(self, name: str, kind: str, value: Any) -> Any:
        if kind == "plain":
            return _plain(name, value)
        if kind != "arrays":
            return self._array(name, kind, value)
        if not isinstance(value, Mapping):
            raise Malformed(f"{name} is {type_of(value)}, not a dict of arrays")
        return {str(key): self._array(f"{name}[{key!r}]", "", value[key]) for key in value}

    def _array(self, name: str, kind: str, value: Any) -> NDArray[Any]:
        # A subclass can put off its work, or answer each reader differently.
        plain_types: list[type] = [np.ndarray]
        if is_tensor(value):
            plain_types = [sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter]
        if type(value) not in plain_types:
            raise Malformed(f"{name} is {type_of(value)}, not a plain ndarray or torch.Tensor")
        allowed = {
            "float": {self.dtype, "float32"},
            "float32": {"float32"},
            "int": {"int64", "int32"},
            "bool": {"bool"},
            "": {self.dtype, "float32", "int64", "int32", "bool"},
        }[kind]
        dtype = _dtype_of(value)
        if dtype not in allowed:
            raise Malformed(f"{name} has dtype {dtype}, not {' or '.join(sorted(allowed))}")
        array = _to_numpy(value)
        return array.astype(np.int64 if dtype == "int32" else array.dtype)


def _dtype_of(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def _to_numpy(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        value = (value.float() if _dtype_of(value) == "bfloat16" else value).numpy(force=True)
    return value.astype(np.float32) if value.dtype == np.float16 else value


def _plain(name: str, value: Any) -> Any:
    value = map_leaves(lambda leaf: leaf.item() if isinstance(leaf, np.generic) else leaf, value)
    try:
        return json.loads(json.dumps(value))
    except TypeError as error:
        raise Malformed(f"{name} is not plain data: {error}") from None


def type_of(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
