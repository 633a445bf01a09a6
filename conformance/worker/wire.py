"""Messages as bytes: a line, JSON, then the arrays' data. See docs/reference/protocol.md.

Nothing is ever pickled.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

VERSION = 1
DTYPES = {"float32": "<f4", "int64": "<i8", "int32": "<i4", "bool": "u1"}
MOST_JSON_BYTES = 2**24
_START = b"seqconform "
_LONGEST_LINE = 80
_ALIGNMENT = 8
_SENT_AS = {"f": "float32", "i": "int64", "u": "int64", "b": "bool"}


class Garbled(Exception):
    """What was read is no message. The text says why, with the sender as its subject."""


class Short(Garbled):
    """It ended before the length that it gave."""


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


def to_json(tree: Any, refer: Callable[[NDArray[Any]], dict[str, Any]]) -> Any:
    """Something that JSON can hold, with `refer(array)` in each array's place."""

    def replace(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return refer(leaf)
        if isinstance(leaf, Handle):
            return {"$handle": leaf.number}
        return leaf.item() if isinstance(leaf, np.generic) else leaf

    return map_leaves(replace, tree)


def from_json(node: Any, fetch: Callable[[dict[str, Any]], NDArray[Any]]) -> Any:
    """Undo `to_json`."""
    if isinstance(node, list):
        return [from_json(value, fetch) for value in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return fetch(node)
    if "$handle" in node:
        if not _is_count(node["$handle"]):
            raise Garbled(f"sent the handle {node['$handle']!r:.40}, which is no whole number")
        return Handle(node["$handle"])
    return {key: from_json(value, fetch) for key, value in node.items()}


def send(stream: IO[bytes], message: dict[str, Any]) -> None:
    data: list[Any] = []
    size = 0

    def refer(array: NDArray[Any]) -> dict[str, Any]:
        nonlocal size
        dtype, offset = _SENT_AS[array.dtype.kind], size
        raw = np.asarray(array, DTYPES[dtype], order="C").reshape(-1).view(np.uint8)
        data.extend([raw.data, bytes(-raw.size % _ALIGNMENT)])
        size += raw.size + len(data[-1])
        return {"$array": offset, "dtype": dtype, "shape": array.shape}

    text = json.dumps(to_json(message, refer)).encode()
    stream.write(b"%s%d %d %d\n%s" % (_START, VERSION, len(text), size, text))
    stream.writelines(data)
    stream.flush()


def receive(stream: Any, most_data_bytes: float = math.inf) -> dict[str, Any]:
    """Read one message from a buffered stream. EOFError means that none had begun."""
    json_bytes, data_bytes = _lengths(stream)
    limits = {"JSON": (json_bytes, MOST_JSON_BYTES), "data": (data_bytes, most_data_bytes)}
    for part, (size, most) in limits.items():
        if size > most:
            raise Garbled(f"announced {size:,} bytes of {part}; the limit is {int(most):,}")
    text = _filled(stream, json_bytes, "JSON").tobytes()
    try:
        skeleton = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Garbled(
            f"sent {text[:60]!r}, which is not {json_bytes} bytes of JSON ({error})"
        ) from None
    data, unclaimed = _filled(stream, data_bytes, "data"), data_bytes

    def fetch(reference: dict[str, Any]) -> NDArray[Any]:
        nonlocal unclaimed
        array = _array_in(data, reference)
        unclaimed -= array.nbytes
        if unclaimed < 0:
            raise Garbled(f"sent arrays that need more than its {data_bytes:,} bytes of data")
        return array != 0 if reference["dtype"] == "bool" else np.require(array, requirements="A")

    try:
        message = from_json(skeleton, fetch)
    except RecursionError:
        raise Garbled("sent JSON that is nested too deeply") from None
    if not isinstance(message, dict):
        raise Garbled(f"sent {text[:60]!r}, which is not a JSON object")
    return message


def _lengths(stream: Any) -> tuple[int, int]:
    """Read the first line. Stray text is known by its first wrong byte, and not waited out."""
    arrived, line = stream.peek(1)[:_LONGEST_LINE], b""
    if not arrived:
        raise EOFError
    while not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
        byte = stream.read(1)
        if not byte:
            raise Short(f"stopped within a message's first line, after {line!r}")
        line += byte
        if not _START.startswith(line[: len(_START)]):
            raise stray(max(arrived, line, key=len))
    version, *lengths = line[len(_START) :].split() or [b""]
    if version.isdigit() and int(version) != VERSION:
        raise Garbled(
            f"speaks version {int(version)} of the protocol, and this is version {VERSION}"
        )
    if not re.fullmatch(rb"\d+ \d+ \d+\n", line[len(_START) :]):
        raise Garbled(f"began a message with {line!r}, not 'seqconform 1 JSON_BYTES DATA_BYTES\\n'")
    return int(lengths[0]), int(lengths[1])


def stray(printed: bytes) -> Garbled:
    shown = printed.partition(_START)[0] or printed
    return Garbled(
        f"wrote {shown[:60]!r} to its standard output, outside any message. "
        "Print to standard error instead, and send just the bytes that a message announces"
    )


def _filled(stream: Any, size: int, part: str) -> NDArray[np.uint8]:
    buffer = np.empty(size, np.uint8)
    found = stream.readinto(buffer.data)
    if found != size:
        raise Short(f"sent a short message: {found:,} of the {size:,} bytes of {part} it announced")
    return buffer


def _array_in(data: NDArray[np.uint8], reference: dict[str, Any]) -> NDArray[Any]:
    offset, dtype, shape = reference["$array"], reference.get("dtype"), reference.get("shape")
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise Garbled(f"sent an array of dtype {dtype!r:.40}, not one of {', '.join(DTYPES)}")
    if not isinstance(shape, list) or not all(map(_is_count, [offset, *shape])):
        raise Garbled(f"sent the array {reference!r:.100}, whose offset or shape is not valid")
    try:
        return np.ndarray(shape, DTYPES[dtype], data.data, offset)
    except (TypeError, ValueError):
        where = f"of shape {shape!r:.60} at byte {offset:,}"
        raise Garbled(f"sent an array {where}, outside its {data.size:,} bytes of data") from None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63
