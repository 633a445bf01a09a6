"""Cases for the parts."""

from typing import get_args

import numpy as np

from seqconform import Array, Inputs, Operation, Pick, lengths, normal, part_cases, sizes, unit_rows
from seqconform.conformance.common.drawing import Rng, rarely
from seqconform.conformance.common.sizes import fitted_length
from seqconform.conformance.core.scope import pinned_or
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.prizma.weights import draw_buffers
from seqconform.spec.prizma import operations
from seqconform.spec.prizma.config import FeatureMap, PrizmaConfig

SHORTER_THAN_HISTORY = "fewer tokens than the history holds"
KINDS = get_args(FeatureMap)
WINDOWS = (1, 2, 3, 5, 8, 16, 17, 64, 100)
# (B, H) and (K, V). Most differ from one another, which exposes a swapped axis as a wrong shape.
# The equal ones expose it where no shape can, and are the only sizes that some kernels take.
_ROWS = ((1, 1), (1, 2), (2, 1), (2, 3), (3, 2), (2, 2), (3, 11))
_WIDTHS = ((2, 1), (1, 2), (4, 5), (7, 4), (8, 8), (16, 16), (17, 9), (12, 33), (32, 16))
_WIDE = ((64, 64), (137, 32), (24, 130))
_LONGEST_WIDE = 129
_KEYS = ("random", "repeated", "near-parallel", "short")
_GATES = ("open", "inside", "inside", "nearly shut", "both ends")
_DECAYS = ("none", "slow", "slow", "barely", "inside", "fastest", "both ends")
_STATES = ("empty", "filled", "filled", "filled")


def _gate(rng: Rng, shape: tuple[int, ...], regime: str) -> Array:
    inside = rng.uniform(0, 1, shape)
    return {
        "inside": inside,
        "open": np.ones(shape),
        "nearly shut": 0.02 * inside,
        "both ends": np.where(rng.random(shape) < 0.3, inside, rng.random(shape) < 0.6),
    }[regime].astype(np.float32)


def _decay(rng: Rng, shape: tuple[int, ...], regime: str) -> Array:
    inside = rng.uniform(0, 1, shape)
    return {
        "none": np.ones(shape),
        "slow": 1 - 0.01 * inside,  # a memory that lasts, so that faults in old state show
        "barely": 1 - 5e-4 * inside,
        "inside": 0.5 + 0.5 * inside,
        "fastest": np.full(shape, 0.5),
        "both ends": np.where(inside < 0.1, 0.5, 1.0),
    }[regime].astype(np.float32)


def _keys(rng: Rng, shape: tuple[int, ...], regime: str) -> Array:
    keys = unit_rows(normal(rng, shape))
    if regime == "repeated":
        return keys[:, :, rng.integers(0, min(3, shape[2]), shape[2])]
    if regime == "near-parallel":
        return unit_rows(keys[:, :, :1] + 0.1 * keys)
    if regime == "short":  # a scan must not normalise them
        return keys * _gate(rng, (*shape[:-1], 1), "both ends")
    return keys


@part_cases
def scan_cases(
    pick: Pick,
    rng: Rng,
    operation: Operation,
    longest: int = 1030,
    shortest: int = 1,
    rows: tuple[tuple[int, int], ...] = _ROWS,
    mode: str = "norm",
) -> Inputs:
    length, (batch, heads) = pick(lengths(longest, shortest)), pick(sizes("B H", rows))
    if batch * heads > 8:
        length = fitted_length(min(length, _LONGEST_WIDE // 2 + 1))
    wide = pick(rarely(5)) and length <= _LONGEST_WIDE and batch * heads <= 8
    key_width, value_width = pick(sizes("K V", _WIDE)) if wide else pick(sizes("K V", _WIDTHS))
    tokens: tuple[int, ...] = (batch, heads, length)
    writes = tokens
    if operation is operations.PRODUCT_SCAN:
        writes += (pick(sizes("N", (1, 2, 2, 3, 4))),)
    # Values near 0.3 keep the surprise gain off its ceiling.
    size = within_range(pick((1.0, 0.3, 0.3, 1e-4, 1e5), "values")) / value_width**0.5
    state = normal(rng, (batch, heads, value_width, key_width), size)
    every = {
        "q": normal(rng, (*tokens, key_width), pick((1.0, 1.0, 1e-3, 30.0), "queries")),
        "k": _keys(rng, (*writes, key_width), pick(_KEYS, "keys")),
        "v": normal(rng, (*writes, value_width), size),
        "beta": _gate(rng, writes, pick(_GATES, "beta")),
        "beta_erase": _gate(rng, writes, "both ends"),
        "alpha": _decay(rng, tokens, pick(_DECAYS, "alpha")),
        "state": state if pick(_STATES, "state") == "filled" else np.zeros_like(state),
        "mode": mode,
    }
    return {value.name: every[value.name] for value in operation.inputs}


@part_cases
def feature_cases(pick: Pick, rng: Rng, scales: tuple[float, ...] = (1.0, 0.3, 3e-6)) -> Inputs:
    """At a length near 1e-6 the epsilon of the norm counts."""
    width, kind = pick(sizes("D", (4, 6, 16, 32))), pick(sizes("kind", KINDS))
    pairs = pinned_or("feat_n2", pick((1, 0, 7, 96, 224)))
    rank = pinned_or("feat_rank", pick((1, 3, 0)))
    config = PrizmaConfig.model_construct(
        d_model=width, n_heads=1, feat_map=kind, feat_n2=pairs, feat_rank=rank
    )
    shape = (*pick(sizes("B H", ((1, 1), (2, 3), (3, 1)))), pick(lengths(129)), width)
    x = within_range(pick(scales)) * unit_rows(normal(rng, shape))
    return {"x": x, "kind": kind, "buffers": draw_buffers(config, rng)}


@part_cases
def window_cases(pick: Pick, rng: Rng, longest: int = 1030, large: bool = False) -> Inputs:
    window = pick(sizes("window", WINDOWS))
    edge = (max(1, window - 1), window, window + 1, 2 * window + 1)[pick(range(4))]
    length = (pick(lengths(longest)), pick(sizes("T", [edge])))[pick(range(2))]
    rows = pick(sizes("B H", ((1, 1), (2, 3), (3, 1), (1, 2))))
    shape = (*rows, length, pick(sizes("D", (2, 5, 8, 16, 34, 64))))
    q, k = normal(rng, shape), normal(rng, shape)
    if large:  # e^100 is past float32, and a hidden key may outscore all those in reach
        k[..., 0] = np.where(np.arange(length) // (window + 1) % 2, -8, 8)
        q[..., 0] = rng.choice((-12.5, 12.5), shape[:3]) * shape[3] ** 0.5
    elif pick(("unit", "normal", "normal"), "queries and keys") == "unit":
        q, k = unit_rows(q), unit_rows(k)
    v = normal(rng, shape, pick((1.0, 1e-4, 1e5))) + np.float32(pinned_or("mean", 0))
    return {"q": q, "k": k, "v": v, "window": window}


def is_shorter_than_history(inputs: Inputs) -> bool:
    return bool(inputs["x"].shape[1] < inputs["history"].shape[1])


@part_cases
def conv_cases(pick: Pick, rng: Rng, shortest: int = 1) -> Inputs:
    length = pick(sizes("T", range(shortest, 4)) | lengths(1030, shortest))
    taps, size = pick(sizes("W", (1, 2, 3, 4, 4, 7))), pick((1.0, 1.0, 1e-3, 100.0))
    batch, width = pick(sizes("B D", ((1, 1), (2, 5), (3, 16), (1, 37))))
    return {
        "x": normal(rng, (batch, length, width), size),
        "weight": normal(rng, (width, 1, taps), taps**-0.5),
        "bias": normal(rng, (width,), size),
        "history": normal(rng, (batch, taps - 1, width), size),
    }
