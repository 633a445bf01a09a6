"""Caches that grow without being copied, and are still immutable values.

A cache is a view of the first rows of a store with room to spare. The first continuation of a state
claims the spare rows and writes there, which no earlier view can see. Any other gets a new store.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from impls.reference.prisme.layers import Cache

_SPARE_FRACTION = 4  # a new store has a quarter more rows than it needs, plus _SPARE_ROWS
_SPARE_ROWS = 16


@dataclass(eq=False)
class Store:
    rows: Tensor  # [caches · 2, B, capacity, width]: each cache's keys, then its values
    # The one length that may be continued in place. `dict.pop` claims it atomically.
    unclaimed: dict[int, bool] = field(default_factory=dict)

    @property
    def capacity(self) -> int:
        return self.rows.shape[2]


@dataclass(frozen=True)
class StoredCache(Cache):
    store: Store


def grown(caches: Sequence[Cache], more: int, like: Tensor) -> tuple[Store, tuple[Cache, ...]]:
    """Caches that are `more` rows longer. The caller must fill in those rows of the store."""
    length = caches[0].length + more
    store = _claim(caches, length, like) or _copy(caches, length, like)
    store.unclaimed[length] = True
    views = store.rows.narrow(2, 0, length).unbind()
    pairs = zip(views[::2], views[1::2], strict=True)
    return store, tuple(StoredCache(keys, values, store) for keys, values in pairs)


def _claim(caches: Sequence[Cache], length: int, like: Tensor) -> Store | None:
    first = caches[0]
    if not isinstance(first, StoredCache):
        return None
    store = first.store
    whole = all(isinstance(each, StoredCache) and each.store is store for each in caches)
    fits = length <= store.capacity and store.rows.dtype == like.dtype
    return store if whole and fits and store.unclaimed.pop(first.length, False) else None


def _copy(caches: Sequence[Cache], length: int, like: Tensor) -> Store:
    batch, filled, width = caches[0].keys.shape
    capacity = length + length // _SPARE_FRACTION + _SPARE_ROWS
    rows = like.new_empty(2 * len(caches), batch, capacity, width)
    if filled:
        parts = [part for cache in caches for part in (cache.keys, cache.values)]
        for plane, part in zip(rows, parts, strict=True):
            plane[:, :filled] = part
    return Store(rows)
