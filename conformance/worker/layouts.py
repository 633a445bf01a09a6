"""The ways in which an array's values lie in memory when real code hands it on."""

from __future__ import annotations

import sys
import tempfile
from typing import Any

import numpy as np

from .frameworks import is_tensor

_FAR = 2**32 + 2**12  # elements: past what signed and unsigned 32-bit offsets reach


def laid_out(given: Any, layout: str) -> Any:
    """The values of a contiguous ndarray or tensor, in the layout of that name."""
    return given if layout == "contiguous" else _LAYOUTS[layout](given)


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


def _expanded(given: Any) -> Any:
    """An array with stride 0 along each axis that repeats itself, as the gradient of a sum has."""
    least = given
    for axis in range(given.ndim):
        first = least[(slice(None),) * axis + (slice(1),)]
        least = first if (least == first).all() else least
    if is_tensor(given):
        return least.contiguous().expand(given.shape)
    return np.broadcast_to(least.copy(), given.shape)


def _far_apart(given: Any) -> Any:
    """Rows so far apart that the last lies past 2^32 elements, as in a view of a large cache."""
    if given.ndim < 3 or len(given) < 2 or 0 in given.shape:
        return given
    stride = -(-_FAR // (len(given) - 1) // 64) * 64
    count = stride * (len(given) - 1) + int(np.prod(given.shape[1:]))
    if is_tensor(given) and given.device.type != "cpu":
        flat = given.new_empty(count)
    else:
        # A sparse file, since so large an allocation may be refused though little of it is touched.
        size = given.element_size() if is_tensor(given) else given.itemsize
        with tempfile.TemporaryFile() as file:
            raw = np.asarray(np.memmap(file, np.uint8, "w+", shape=count * size))
        flat = (sys.modules["torch"].from_numpy(raw) if is_tensor(given) else raw).view(given.dtype)
    if is_tensor(given):
        view = flat.as_strided(given.shape, (stride, *given.stride()[1:]))
    else:
        strides = (stride * given.itemsize, *given.strides[1:])
        view = np.lib.stride_tricks.as_strided(flat, given.shape, strides)
    view[...] = given
    return view


_LAYOUTS = {
    "by token": _by_token,
    "batch second": _batch_second,
    "transposed": _transposed,
    "sliced": _sliced,
    "expanded": _expanded,
    "far apart": _far_apart,
}
