"""Float16 as NumPy code treats it: a format for storage, with the arithmetic in float32."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from evidence.catalog import Operations

NUMPY_DTYPES = ("float32", "tf32", "float16")


def cast(value: Any, dtype: Any) -> Any:
    """The floats of an array, or of a tuple or dict of arrays, in `dtype`."""
    if isinstance(value, Mapping):
        return {name: cast(each, dtype) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple(cast(each, dtype) for each in value)
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return value.astype(dtype, copy=False) if is_float else value


def in_float32(kernels: Operations) -> Operations:
    """Each kernel widens its arguments, and rounds its results to the dtype of the first."""

    def call(name: str, *arguments: Any) -> Any:
        return cast(kernels[name](*cast(arguments, np.float32)), arguments[0].dtype)

    return {name: functools.partial(call, name) for name in kernels}
