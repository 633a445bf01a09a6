"""Cases for the scans that keep their memories in a pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from seqconform import Array, Inputs, Pick, normal, part_cases, sizes, tied
from seqconform.conformance.gdn.part_cases import at_most, filled_pack, most_state, some_of

ORDERS = ("shuffled", "reversed", "rising", "at the ends", "in a run")
PLACES = ("first", "last", "inside", "in a run", "anywhere", "all but one")


def _slots(rng: Generator, count: int, size: int, order: str) -> Array:
    """`count` distinct ones of `size`."""
    chosen = rng.permutation(size)[:count]
    slots: Array = {
        "in order": np.arange(count),
        "shuffled": chosen,
        "rising": np.sort(chosen),
        "reversed": np.sort(chosen)[::-1].copy(),
        "at the ends": rng.permutation((np.arange(count) - (count + 1) // 2) % size),
        "in a run": rng.integers(size - count + 1) + np.arange(count),
    }[order]
    return slots


@part_cases
def pooled_cases(
    pick: Pick,
    rng: Generator,
    orders: Sequence[str] = ORDERS,
    spare: Sequence[int] = (1, 0, 2, 7),
    padding: Sequence[str] = ("nowhere",),
    **options: Any,
) -> Inputs:
    """`spare` counts the slots that no sequence has."""
    inputs = filled_pack(pick, rng, **options)
    states = inputs.pop("state")
    count, *memory = states.shape
    size = pick(sizes("P", [count + pick(spare)]))
    size = count if tied("P", "N") else max(count, at_most(pick, size, most_state(), *memory))
    slots = _slots(rng, count, size, pick(orders, "slots"))
    pool = normal(rng, (size, *memory), float(np.abs(inputs["v"]).mean()))
    # These show any arithmetic on a slot, even if it only adds zero or multiplies by one.
    pool[..., 0, 0] = np.where(rng.random(pool.shape[:2]) < 0.5, -0.0, 1e-40)
    pool[slots] = states
    where = pick(padding, "padding")
    padded = np.full(count, True) if where == "everywhere" else some_of(rng, count, where)
    return inputs | {"pool": pool, "slots": np.where(padded, -1, slots)}
