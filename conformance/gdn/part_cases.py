"""Cases for the scan, and for the packed scan. An option of either lists the regimes to draw."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy
from numpy.random import Generator

from seqconform import (
    Array,
    Inputs,
    Pick,
    factored,
    lengths,
    normal,
    part_cases,
    resolution,
    sizes,
    unit_rows,
)

MILD_DECAYS = ("none", "slow", "slow", "faint", "mild")
STRONG_DECAYS = ("steady", "utmost", "strong", "resets", "cliff", "by head")
SMALL_BETAS = ("one", "inside", "inside", "faint", "zero or one")
LARGE_BETAS = ("two", "up to two", "up to two", "zero or two")
MILD: dict[str, Any] = {"decays": MILD_DECAYS, "betas": SMALL_BETAS}
LOUD = 16  # values that must have no effect are made this much larger, so that a faint leak shows
GROUPS = (1, 2, 2, 3, 4, 8)  # value heads for each key head
PER_TOKEN = ("q", "k", "v", "log_decay", "beta")

# (K, V). Unequal ones expose a swapped axis by its shape, and equal ones where no shape can.
_WIDTHS = ((2, 1), (1, 2), (4, 5), (7, 4), (8, 8), (16, 16), (17, 9), (12, 33), (32, 16))
_WIDE = ((64, 64), (128, 128), (64, 128), (96, 48))
_KEYS = ("random", "repeated", "near-parallel", "short")
LAYOUTS = ("unequal", "equal", "single tokens", "one long", "at edges")
_EDGES = (1, 2, 15, 16, 17, 32, 63, 64, 65, 128, 129)
_LASTING = 4_200  # tokens
# Where SUPPORTS leaves only large heads, a case has fewer rows and tokens than it asks for.
_MOST_STATE = 2**25  # values
_DRAWN_WORK, _MOST_WORK = 2**22, 2**30  # tokens times the values of their state


def _log_decay(rng: Generator, shape: tuple[int, ...], regime: str) -> Array:
    """[..., T, G]"""
    inside = rng.uniform(0, 1, shape)
    early = np.arange(shape[-2])[:, None] % 64 < rng.integers(1, 48, shape[-1])
    return 0 - {
        "none": 0 * inside,
        "slow": 0.01 * inside,  # a memory that lasts, so that faults in old state show
        "faint": 5e-4 * inside,  # as a factor, 16 bits cannot tell it from 1
        "mild": 0.25 * inside,
        "steady": 0 * inside + 2,  # over a chunk of 64, its inverse is past float32
        "utmost": 0 * inside + 30,
        "strong": 30 * inside,
        "resets": np.where(rng.random(shape) < 0.05, 30, 0.01 * inside),
        "cliff": np.where(early, 30, 0.05 * inside),  # small steps of a large running sum
        "by head": 30 * np.exp(rng.uniform(-9, 0, shape[-1])) * inside,  # as trained models have
    }[regime].astype(np.float32)


def _beta(rng: Generator, shape: tuple[int, ...], regime: str) -> Array:
    inside = rng.uniform(0, 1, shape)
    ends = np.where(rng.random(shape) < 0.3, inside, rng.random(shape) < 0.6)
    return {
        "zero": 0 * inside,
        "trace": 1e-3 * inside,
        "faint": 0.02 * inside,
        "inside": inside,
        "one": 0 * inside + 1,
        "zero or one": ends,
        "up to two": 2 * inside,
        "two": 0 * inside + 2,
        "zero or two": 2 * ends,
    }[regime].astype(np.float32)


def _keys(rng: Generator, shape: tuple[int, ...], regime: str) -> Array:
    """[..., T, H, K]"""
    keys = unit_rows(normal(rng, shape))
    if regime == "repeated":
        keys = keys[..., rng.integers(0, min(3, shape[-3]), shape[-3]), :, :]
    elif regime == "near-parallel":
        keys = unit_rows(keys[..., :1, :, :] + 0.1 * keys)
    elif regime == "short":  # a scan must not normalise them
        keys = keys * _beta(rng, (*shape[:-1], 1), "zero or one")
    # Rounding must not take a key past unit length: at beta = 2 the memory would then grow.
    return keys * np.float32(1 - 2 * resolution())


def _head_counts(heads: int, group: int) -> dict[str, int]:
    return {"H": heads, "G": heads * group}


def _heads(
    pick: Pick, groups: Sequence[int], widths: Sequence[Any] = _WIDTHS + _WIDE
) -> tuple[int, ...]:
    """H, G, K and V."""
    counts = factored((pick(sizes("H", (1, 2, 2, 3))), pick(sizes("group", groups))), _head_counts)
    return counts["H"], counts["G"], *pick(sizes("K V", widths))


def _lengths(shortest: int, longest: int, state: Sequence[int]) -> SearchStrategy[int]:
    affordable = max(_DRAWN_WORK // math.prod(state), 65, 2 * shortest)
    return lengths(min(longest, affordable), shortest)


def _at_most(pick: Pick, size: int, budget: int, *cost: int) -> int:
    """`size`, cut so that it times `cost` fits `budget`. A size case may pin a further "cost"."""
    return min(size, max(2, budget // math.prod(cost) // pick(sizes("cost", [1]))))


def _filled(
    pick: Pick,
    rng: Generator,
    tokens: tuple[int, ...],
    heads: int,
    state: tuple[int, ...],
    decays: Sequence[str] = MILD_DECAYS + STRONG_DECAYS,
    betas: Sequence[str] = SMALL_BETAS + LARGE_BETAS,
    states: Sequence[str] = ("zeros", "given", "given", "given"),
) -> Inputs:
    _, value_heads, key_width, value_width = state
    size, gates = pick((1.0, 1.0, 0.3, 1e-4, 1e5), "values"), (*tokens, value_heads)
    return {
        "q": normal(rng, (*tokens, heads, key_width), pick((1.0, 0.1, 1e-3, 30.0), "queries")),
        "k": _keys(rng, (*tokens, heads, key_width), pick(_KEYS, "keys")),
        "v": normal(rng, (*gates, value_width), size),
        "log_decay": _log_decay(rng, gates, pick(decays, "decay")),
        "beta": _beta(rng, gates, pick(betas, "beta")),
        "state": normal(rng, state, size if pick(states, "state") == "given" else 0.0),
    }


@part_cases
def scan_cases(
    pick: Pick,
    rng: Generator,
    shortest: int = 1,
    longest: int = 300,
    rows: Sequence[int] = (1, 2, 3),
    groups: Sequence[int] = GROUPS,
    lasting: bool = False,
    **regimes: Any,
) -> Inputs:
    batch = pick(sizes("B", rows))
    heads, *memory = _heads(pick, groups, _WIDTHS if lasting else _WIDTHS + _WIDE)
    batch = _at_most(pick, batch, _MOST_STATE, *memory)
    among = sizes("T", [_LASTING]) if lasting else _lengths(shortest, longest, (batch, *memory))
    length = _at_most(pick, pick(among), _MOST_WORK, batch, *memory)
    return _filled(pick, rng, (batch, length), heads, (batch, *memory), **regimes)


def _sequence_lengths(rng: Generator, total: int, count: int, layout: str) -> list[int]:
    """`count` lengths of at least 1 that add up to `total`."""
    wanted = {
        "unequal": np.round(rng.dirichlet(np.ones(count)) * total),
        "at edges": rng.choice(_EDGES, count),
        "every length": rng.permutation(count) + 1,
        "one long": np.where(np.arange(count) == rng.integers(count), total, 1),
    }.get(layout, np.full(count, total // count))
    found: list[int] = []
    for later, length in zip(range(count - 1, 0, -1), wanted, strict=False):
        found.append(int(np.clip(length, 1, total - sum(found) - later)))
    return [*found, total - sum(found)]


def _empty_ones(rng: Generator, count: int, where: str) -> Array:
    """[count] of bools. At least one is False."""
    index = np.arange(count)
    empty = {
        "nowhere": index < 0,
        "first": index == 0,
        "last": index == count - 1,
        "inside": index == count // 2,
        "in a run": abs(index - rng.integers(count)) < 2,
        "anywhere": rng.permutation(count) < count // 2,
        "all but one": index != rng.integers(count),
    }[where]
    return empty & (index != rng.integers(count)) if empty.all() else empty


@part_cases
def packed_cases(
    pick: Pick,
    rng: Generator,
    shortest: int = 1,
    longest: int = 300,
    rows: Sequence[int] = (1, 2, 3, 4, 5, 9),
    groups: Sequence[int] = GROUPS,
    empty: Sequence[str] = ("nowhere",),
    layouts: Sequence[str] = LAYOUTS,
    **regimes: Any,
) -> Inputs:
    count, (heads, *memory) = pick(sizes("N", rows)), _heads(pick, groups)
    total, layout = pick(_lengths(shortest, longest, memory)), pick(layouts, "lengths")
    count = _at_most(pick, count, _MOST_STATE, *memory)
    total = _at_most(pick, total, _MOST_WORK, *memory)
    if layout == "equal":
        total -= total % count
    # With empty sequences, as many tokens as sequences only looks like a step of decoding.
    total = count if layout == "single tokens" else max(total, count)
    held = ~_empty_ones(rng, count, pick(empty, "empty"))
    each = np.zeros(count, np.int64)
    each[held] = _sequence_lengths(rng, total, int(held.sum()), layout)
    inputs = _filled(pick, rng, (total,), heads, (count, *memory), **regimes)
    return inputs | {"offsets": np.concatenate([[0], each.cumsum()])}


def both(clause: str, **options: Any) -> dict[str, Any]:
    """For `check_each`: the clause of this name for each operation, with its cases."""
    return {
        f"gdn.scan.{clause}": scan_cases(**options),
        f"gdn.packed-scan.{clause}": packed_cases(**options),
    }
