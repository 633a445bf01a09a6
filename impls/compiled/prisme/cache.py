"""Caches that grow without being copied, and are still plain, immutable values.

A cache is a view of the first rows of a store with room to spare. The first continuation of a state
claims the spare rows and writes there, which no earlier state uses. Any other gets a new store.

A state holds nothing but its views. The right to claim is recorded in this process alone, so a
state that is rebuilt, copied or sent elsewhere means just what its tensors say.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from seqconform.impls.packing import furthest
from seqconform.impls.reference.prisme.layers import Cache, PackedCache

_SPARE_FRACTION = 4  # a new store has a quarter more rows than it needs, plus _SPARE_ROWS
_SPARE_ROWS = 16

# Each store that may be continued in place, under the first keys of the caches that fill it.
_UNCLAIMED = WeakTensorKeyDictionary()


def grown(
    caches: Sequence[Cache], count: int, width: int, h: Tensor
) -> tuple[Tensor, tuple[Cache, ...]]:
    """A store [count · 2,B,capacity,width], and its caches with a row more for each of h [B,T,d].

    The caller must fill in those rows. The store holds each cache's keys, then its values.
    """
    parts = [part for cache in caches for part in (cache.keys, cache.values)]
    batch, filled, length = len(h), caches[0].length, caches[0].length + h.shape[1]
    if isinstance(caches[0], PackedCache):
        packing = caches[0].packing
        batch, length = len(packing.counts), furthest(packing.after)
        if h.shape[:2] != (1, sum(packing.counts)):
            raise ValueError(f"{list(h.shape)} is not the shape of this call's packed tokens")
    form = ((batch, filled, width), True)
    if [(part.shape, part.is_cpu) for part in parts] != [form] * (2 * count):
        raise ValueError(f"state must hold {count} caches of shape {list(form[0])}, on the CPU")
    store = _UNCLAIMED.pop(parts[0], None)  # one thread gets it
    if store is None or store.dtype != h.dtype or not _continues(store, parts, length):
        capacity = length + length // _SPARE_FRACTION + _SPARE_ROWS
        store = h.new_empty(len(parts), batch, capacity, width)
        store[:, :, filled:] = 0  # a shorter row leaves some unwritten, and pickle takes them all
        for plane, part in zip(store, parts if filled else (), strict=False):
            plane[:, :filled] = part
    views = store.narrow(2, 0, length).unbind()
    _UNCLAIMED[views[0]] = store
    return store, tuple(map(Cache, views[::2], views[1::2]))


def placement(cache: Cache, h: Tensor) -> tuple[int, int, int, Tensor | None]:
    """The fields of `Tokens` in backbone.h, for the tokens of h that follow `cache`."""
    if not isinstance(cache, PackedCache):
        return len(h), h.shape[1], cache.length, None
    packing = cache.packing
    rows = torch.repeat_interleave(packing.lengths, output_size=h.shape[1])
    return len(packing.counts), h.shape[1], 0, torch.stack([rows, packing.positions], 1)


def _continues(store: Tensor, parts: Sequence[Tensor], length: int) -> bool:
    """Whether `parts` are still the store's first rows, and no other process can write to it."""
    if len(store) != len(parts) or store.shape[2] < length or store.is_shared():
        return False
    return all(map(Tensor.is_set_to, parts, store.narrow(2, 0, parts[0].shape[1]).unbind()))
