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
    is_sparing,
    lengths,
    normal,
    part_cases,
    resolution,
    sizes,
    tied,
    unit_rows,
)
from seqconform.conformance.gdn import gate_cases
from seqconform.conformance.gdn.gate_cases import (
    LARGE_BETAS,
    MILD_DECAYS,
    SMALL_BETAS,
    STRONG_DECAYS,
)
from seqconform.spec.gdn.operations import SCAN, Traits, traits_of

MILD: dict[str, Any] = {"decays": MILD_DECAYS, "betas": SMALL_BETAS}
LOUD = 16  # values that must have no effect are made this much larger, so that a faint leak shows
GROUPS = (1, 2, 2, 3, 4, 8)  # value heads for each key head
PER_TOKEN = ("q", "k", "v", "log_decay", "beta")

# (K, V). Unequal ones expose a swapped axis by its shape, and equal ones where no shape can.
_WIDTHS = ((2, 1), (1, 2), (4, 5), (7, 4), (8, 8), (16, 16), (17, 9), (12, 33), (32, 16))
_WIDE = ((64, 64), (128, 128), (64, 128), (96, 48))
LENGTHS = ("tiny", "huge", "some zero", "of every size")  # of queries and keys, before a norm
_UNFUSED = traits_of(SCAN)
_KEYS = ("random", "repeated", "near-parallel", "short")
LAYOUTS = ("unequal", "equal", "single tokens", "one long", "at edges")
_EDGES = (1, 2, 15, 16, 17, 32, 63, 64, 65, 128, 129)
_LASTING = 4_200  # tokens
# Where SUPPORTS leaves only large heads, a case has fewer rows and tokens than it asks for.
_DRAWN_WORK, _MOST_WORK = 2**22, 2**30  # tokens times the values of their state


def _keys(rng: Generator, shape: tuple[int, ...], regime: str) -> Array:
    """[..., T, H, K]"""
    keys = unit_rows(normal(rng, shape))
    if regime == "repeated":
        keys = keys[..., rng.integers(0, min(3, shape[-3]), shape[-3]), :, :]
    elif regime == "near-parallel":
        keys = unit_rows(keys[..., :1, :, :] + 0.1 * keys)
    elif regime == "short":  # a scan must not normalise them
        keys = keys * gate_cases.betas(rng, (*shape[:-1], 1), "zero or one")
    # Rounding must not take a key past unit length: at beta = 2 the memory would then grow.
    return keys * np.float32(1 - 2 * resolution())


def _before_a_norm(rng: Generator, directions: Array, regime: str) -> Array:
    """[..., K], at lengths of this regime. A tiny one's square is about the norm's 1e-6."""
    rows = (*directions.shape[:-1], 1)
    least, most = {"tiny": (-3.5, -2.5), "huge": (3, 5), "of every size": (-5, 4)}.get(
        regime, (0, 1)
    )
    if resolution() == 2.0**-11:  # float16 holds neither end
        least, most = np.clip((least, most), -3.5, 3)
    lengths = 10.0 ** rng.uniform(least, most, rows)
    if regime == "some zero":
        lengths *= rng.random(rows) < 0.7
    return (unit_rows(directions) * lengths).astype(np.float32)


def _head_counts(heads: int, group: int) -> dict[str, int]:
    return {"H": heads, "G": heads * group}


def _heads(
    pick: Pick, groups: Sequence[int], widths: Sequence[Any] = _WIDTHS + _WIDE
) -> tuple[int, ...]:
    """H, G, K and V."""
    counts = factored((pick(sizes("H", (1, 2, 2, 3))), pick(sizes("group", groups))), _head_counts)
    return counts["H"], counts["G"], *pick(sizes("K V", widths))


def _lengths(shortest: int, longest: int, state: Sequence[int]) -> SearchStrategy[int]:
    """`state` is [B,G,K,V], or [G,K,V] in a pack. A lone row may always pass a chunk of 64."""
    rows = math.prod(state[:-3]) if is_sparing() else 1
    affordable = max(_DRAWN_WORK // math.prod(state), 65 // rows, 2 * shortest)
    return lengths(min(longest, affordable), shortest)


def most_state() -> int:
    """In values: 64 rows of 32 heads of 128 by 128, or 33 in a sparing run."""
    return (33 if is_sparing() else 64) * 2**19


def at_most(pick: Pick, size: int, budget: int, *cost: int) -> int:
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
    traits: Traits = _UNFUSED,
    norms: Sequence[str] = ("as projected",),
    rates: Sequence[str] = ("as initialised",),
) -> Inputs:
    _, value_heads, key_width, value_width = state
    size, gates = pick((1.0, 1.0, 0.3, 1e-4, 1e5), "values"), (*tokens, value_heads)
    channels = (key_width,) if traits.by_channel else ()
    decaying = (*tokens, value_heads * math.prod(channels))
    inputs = {
        "q": normal(rng, (*tokens, heads, key_width), pick((1.0, 0.1, 1e-3, 30.0), "queries")),
        "k": _keys(rng, (*tokens, heads, key_width), pick(_KEYS, "keys")),
        "v": normal(rng, (*gates, value_width), size),
        "log_decay": gate_cases.log_decays(rng, decaying, pick(decays, "decay")).reshape(
            *gates, *channels
        ),
        "beta": gate_cases.betas(rng, gates, pick(betas, "beta")),
        "state": normal(rng, state, size if pick(states, "state") == "given" else 0.0),
    }
    if traits.norm:
        regime = pick(norms, "norms")
        inputs |= {name: _before_a_norm(rng, inputs[name], regime) for name in "qk"}
    if traits.gates:
        ready = inputs.pop("log_decay"), inputs.pop("beta")
        inputs |= gate_cases.raw_gates(rng, *ready, pick(rates, "rates"))
    return inputs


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
    batch = at_most(pick, batch, most_state(), *memory)
    among = sizes("T", [_LASTING]) if lasting else _lengths(shortest, longest, (batch, *memory))
    length = at_most(pick, pick(among), _MOST_WORK, batch, *memory)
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


def some_of(rng: Generator, count: int, where: str) -> Array:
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


def pack_offsets(rng: Generator, count: int, total: int, layout: str, empty: str) -> Array:
    """[count+1], for about `total` tokens. Where SUPPORTS ties T to N, each sequence has one."""
    if tied("T", "N"):
        return np.arange(count + 1)
    if layout == "equal":
        total -= total % count
    # With empty sequences, as many tokens as sequences only looks like a step of decoding.
    total = count if layout == "single tokens" else max(total, count)
    held, each = ~some_of(rng, count, empty), np.zeros(count, np.int64)
    each[held] = _sequence_lengths(rng, total, int(held.sum()), layout)
    return np.concatenate([[0], each.cumsum()])


def filled_pack(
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
    count = at_most(pick, count, most_state(), *memory)
    total = at_most(pick, total, _MOST_WORK, *memory)
    offsets = pack_offsets(rng, count, total, layout, pick(empty, "empty"))
    inputs = _filled(pick, rng, (int(offsets[-1]),), heads, (count, *memory), **regimes)
    return inputs | {"offsets": offsets}


packed_cases = part_cases(filled_pack)


def both(clause: str, **options: Any) -> dict[str, Any]:
    """For `check_each`: the clause of this name for each operation, with its cases."""
    return {
        f"gdn.scan.{clause}": scan_cases(**options),
        f"gdn.packed-scan.{clause}": packed_cases(**options),
    }
