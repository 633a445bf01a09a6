"""Plain data as JSON plus raw array bytes. Nothing is ever pickled."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Handle:
    """Stands for an object that stays in the worker, such as a model or its state."""

    number: int


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to everything in nested dicts and lists. Tuples become lists."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, (list, tuple)):
        return [map_leaves(function, value) for value in tree]
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def split(tree: Any) -> tuple[Any, list[NDArray[Any]]]:
    """Replace each array by {"$array": its index}, which leaves something JSON can hold."""
    arrays: list[NDArray[Any]] = []

    def replace(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            arrays.append(np.asarray(leaf, order="C"))
            return {"$array": len(arrays) - 1}
        if isinstance(leaf, Handle):
            return {"$handle": leaf.number}
        return leaf.item() if isinstance(leaf, np.generic) else leaf

    return map_leaves(replace, tree), arrays


def join(skeleton: Any, arrays: list[NDArray[Any]]) -> Any:
    """Undo `split`."""
    if isinstance(skeleton, list):
        return [join(value, arrays) for value in skeleton]
    if not isinstance(skeleton, dict):
        return skeleton
    if "$array" in skeleton:
        return arrays[skeleton["$array"]]
    if "$handle" in skeleton:
        return Handle(skeleton["$handle"])
    return {key: join(value, arrays) for key, value in skeleton.items()}


def send(stream: IO[bytes], message: Any) -> None:
    skeleton, arrays = split(message)
    header = json.dumps([skeleton, [[array.dtype.str, array.shape] for array in arrays]]).encode()
    stream.write(_LENGTH.pack(len(header)) + header)
    for array in arrays:
        stream.write(_bytes_of(array))
    stream.flush()


def receive(stream: Any) -> Any:
    """Read one message, or raise EOFError if the other side has gone."""

    def fill(buffer: Any) -> Any:
        if stream.readinto(buffer) != len(buffer):
            raise EOFError
        return buffer

    (length,) = _LENGTH.unpack(fill(bytearray(_LENGTH.size)))
    skeleton, layouts = json.loads(fill(bytearray(length)))
    arrays = [np.empty(shape, dtype) for dtype, shape in layouts]
    for array in arrays:
        fill(_bytes_of(array))
    return join(skeleton, arrays)


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
