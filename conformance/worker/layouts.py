"""The ways in which an array's values lie in memory when real code hands it on."""

from __future__ import annotations

import itertools
import math
import sys
import tempfile
from typing import Any

import numpy as np

from .frameworks import is_tensor

_FAR = 2**32 + 2**12  # elements: past what signed and unsigned 32-bit offsets reach
_ALIGNMENT = 256  # bytes, as CUDA aligns an allocation


def laid_out(given: Any, layout: str) -> Any:
    """The values of a contiguous ndarray or tensor, in the layout of that name."""
    return all_laid_out([given], layout)[0]


def all_laid_out(arrays: list[Any], layout: str) -> list[Any]:
    """The arguments of one call."""
    if layout == "far apart":
        return _far_apart(arrays)
    return arrays if layout == "contiguous" else list(map(_LAYOUTS[layout], arrays))


def _swapped(given: Any, one: int, other: int) -> Any:
    swapped = given.swapaxes(one, other)
    return (swapped.contiguous() if is_tensor(given) else swapped.copy()).swapaxes(one, other)


def _by_token(given: Any) -> Any:
    """[B,H,T,D] as a view of [B,T,H,D]."""
    return _swapped(given, 1, 2) if given.ndim > 2 else given


def _batch_second(given: Any) -> Any:
    """[B,T,D] as a view of [T,B,D]."""
    return _swapped(given, 0, 1) if given.ndim > 1 else given


def _transposed(given: Any) -> Any:
    return _swapped(given, -1, -2) if given.ndim > 1 else given


def _sliced(given: Any) -> Any:
    """The middle of a wider array, as after a split, or in the backward pass of a concatenation."""
    join = sys.modules["torch"].cat if is_tensor(given) else np.concatenate
    width = given.shape[-1]
    return join([given, given, given], -1)[..., width : 2 * width]


def _offset(given: Any) -> Any:
    """Contiguous, but one element into its storage, so that no vector load is aligned."""
    join, flat = sys.modules["torch"].cat if is_tensor(given) else np.concatenate, given.reshape(-1)
    return join([flat[-1:], flat])[1:].reshape(given.shape)


def _expanded(given: Any) -> Any:
    """An array with stride 0 along each axis that repeats itself, as the gradient of a sum has."""
    least = given
    for axis in range(given.ndim):
        first = least[(slice(None),) * axis + (slice(1),)]
        least = first if (least == first).all() else least
    if is_tensor(given):
        return least.contiguous().expand(given.shape)
    return np.broadcast_to(least.copy(), given.shape)


def _far_apart(arrays: list[Any]) -> list[Any]:
    """Rows so far apart that the last lies past 2^32 elements, as in a view of a large cache.

    That spans 16 GiB of float32, so all the arrays lie in one buffer. It is cut into blocks that
    hold a row of each, side by side, and each array's rows are a whole number of blocks apart.
    """
    spread = {n: x for n, x in enumerate(arrays) if x.ndim > 2 and len(x) > 1 and 0 not in x.shape}
    if not spread:
        return arrays
    row_bytes = [
        _rounded_up(math.prod(x.shape[1:]) * _itemsize(x), _ALIGNMENT) for x in spread.values()
    ]
    *starts, block = itertools.accumulate(row_bytes, initial=0)
    strides = [_rounded_up(-(-_FAR * _itemsize(x) // (len(x) - 1)), block) for x in spread.values()]
    size = block + max(stride * (len(x) - 1) for stride, x in zip(strides, spread.values()))
    buffer, views = _bytes_beside(arrays[0], size), list(arrays)
    for (position, given), start, stride in zip(spread.items(), starts, strides):
        flat = buffer[start:].view(given.dtype)
        if is_tensor(given):
            view = flat.as_strided(given.shape, (stride // _itemsize(given), *given.stride()[1:]))
        else:
            view = np.lib.stride_tricks.as_strided(flat, given.shape, (stride, *given.strides[1:]))
        view[...] = given
        views[position] = view
    return views


def _bytes_beside(given: Any, size: int) -> Any:
    """Of the same framework, and on the same device."""
    if is_tensor(given) and given.device.type != "cpu":
        return given.new_empty(size, dtype=sys.modules["torch"].uint8)
    # A sparse file, since so large an allocation may be refused though little of it is touched.
    with tempfile.TemporaryFile() as file:
        raw = np.asarray(np.memmap(file, np.uint8, "w+", shape=size))
    return sys.modules["torch"].from_numpy(raw) if is_tensor(given) else raw


def _itemsize(given: Any) -> int:
    return given.element_size() if is_tensor(given) else given.itemsize


def _rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


_LAYOUTS = {
    "by token": _by_token,
    "batch second": _batch_second,
    "transposed": _transposed,
    "sliced": _sliced,
    "offset storage": _offset,
    "expanded": _expanded,
}
