"""Caches that grow without being copied, and are still plain, immutable values.

A cache is a view of the first rows of a store with room to spare. The first continuation of a state
claims the spare rows and writes there, which no earlier view can see. Any other gets a new store.

A state holds nothing but its views. The right to claim is recorded in this process alone, so a
state that is rebuilt, copied or sent elsewhere means just what its tensors say.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from seqconform.impls.reference.prisme.layers import Cache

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
    batch, filled = len(h), caches[0].length
    form = ((batch, filled, width), True)
    if [(part.shape, part.is_cpu) for part in parts] != [form] * (2 * count):
        raise ValueError(f"state must hold {count} caches of shape {list(form[0])}, on the CPU")
    length = filled + h.shape[1]
    store = _UNCLAIMED.pop(parts[0], None)  # one thread gets it
    if store is None or store.dtype != h.dtype or not _continues(store, parts, length):
        capacity = length + length // _SPARE_FRACTION + _SPARE_ROWS
        store = h.new_empty(len(parts), batch, capacity, width)
        store[:, :, length:] = 0  # a pickled view takes its whole store along
        for plane, part in zip(store, parts if filled else (), strict=False):
            plane[:, :filled] = part
    views = store.narrow(2, 0, length).unbind()
    _UNCLAIMED[views[0]] = store
    return store, tuple(map(Cache, views[::2], views[1::2]))


def _continues(store: Tensor, parts: Sequence[Tensor], length: int) -> bool:
    """Whether `parts` are still the store's first rows, and no other process can write to it."""
    if len(store) != len(parts) or store.shape[2] < length or store.is_shared():
        return False
    return all(map(Tensor.is_set_to, parts, store.narrow(2, 0, parts[0].shape[1]).unbind()))
