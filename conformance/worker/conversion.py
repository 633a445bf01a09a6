"""Moves values between the wire's NumPy arrays and the adapter's own."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .frameworks import NumPy, is_jax_array, is_tensor
from .wire import map_leaves


class Malformed(Exception):
    """A result is not of the kind that the contract names."""


class Converter:
    """Floats travel as float32. A 16-bit run's adapter sees all but wide ones in that dtype."""

    def __init__(self, framework: NumPy, dtype: str) -> None:
        self.framework = framework
        self.dtype = "float32" if dtype == "tf32" else dtype

    def to_adapter(self, array: NDArray[Any], wide: bool = False) -> Any:
        narrow = array.dtype.kind == "f" and not wide
        return self.framework.array(array, self.dtype if narrow else array.dtype.name)

    def refill(self, given: Any, array: NDArray[Any]) -> Any:
        """Put new values in an argument of an earlier call, keeping its address."""
        given[...] = self.to_adapter(array, wide=True)
        return given

    def still_holds(self, given: Any, array: NDArray[Any]) -> bool:
        if is_jax_array(given):  # it can only be donated
            return not given.is_deleted()
        if self.dtype != "float32" and dtype_of(given) != "float32":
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
        if type(value) not in plain_types and not is_jax_array(value):
            wanted = "a plain ndarray or torch.Tensor, or a jax.Array"
            raise Malformed(f"{name} is {type_of(value)}, not {wanted}")
        allowed = {
            "float": {self.dtype, "float32"},
            "float32": {"float32"},
            "int": {"int64", "int32"},
            "bool": {"bool"},
            "": {self.dtype, "float32", "int64", "int32", "bool"},
        }[kind]
        dtype = dtype_of(value)
        if dtype not in allowed:
            raise Malformed(f"{name} has dtype {dtype}, not {' or '.join(sorted(allowed))}")
        array = _to_numpy(value)
        return array.astype(np.int64 if dtype == "int32" else array.dtype)


def dtype_of(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def is_float(value: Any) -> bool:
    """Whether it is an array of floats, of any framework."""
    return hasattr(value, "dtype") and "float" in dtype_of(value)


def _to_numpy(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        value = (value.float() if dtype_of(value) == "bfloat16" else value).numpy(force=True)
    return np.asarray(value, np.float32 if dtype_of(value).endswith("float16") else None)


def _plain(name: str, value: Any) -> Any:
    value = map_leaves(lambda leaf: leaf.item() if isinstance(leaf, np.generic) else leaf, value)
    try:
        return json.loads(json.dumps(value))
    except TypeError as error:
        raise Malformed(f"{name} is not plain data: {error}") from None


def type_of(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, (tuple, list)) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"
