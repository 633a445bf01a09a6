"""Cases for the parts. `inputs` holds the arguments by name, and `others` more of their shapes."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import (
    generators,
    lengths,
    magnitudes,
    normal,
    rarely,
    seeds,
    splits,
    unit_rows,
)
from conformance.common.part import Inputs
from conformance.harness.check import Case, Cases
from conformance.prizma.parts import SCANS
from conformance.prizma.weights import draw_buffers
from spec.operation import Operation
from spec.prizma import operations
from spec.prizma.config import FeatureMap, PrizmaConfig
from spec.tensor import Array

KINDS = get_args(FeatureMap)
WINDOWS = (1, 2, 3, 5, 8, 16, 17, 64, 100)
# (B, H) and (K, V). Most differ from one another, which exposes a swapped axis as a wrong shape.
# The equal ones expose it where no shape can, and are the only sizes that some kernels take.
_ROWS = ((1, 1), (1, 2), (2, 1), (2, 3), (3, 2), (2, 2), (3, 11))
_WIDTHS = ((2, 1), (1, 2), (4, 5), (7, 4), (8, 8), (16, 16), (17, 9), (12, 33), (32, 16))
_WIDE = ((64, 64), (137, 32), (24, 130))
_LONGEST_WIDE = 129


def _gate(rng: np.random.Generator, shape: tuple[int, ...], regime: str) -> Array:
    inside = rng.uniform(0, 1, shape)
    return {
        "inside": inside,
        "open": np.ones(shape),
        "nearly shut": 0.02 * inside,
        "both ends": np.where(rng.random(shape) < 0.3, inside, rng.random(shape) < 0.6),
    }[regime].astype(np.float32)


def _decay(rng: np.random.Generator, shape: tuple[int, ...], regime: str) -> Array:
    inside = rng.uniform(0, 1, shape)
    return {
        "none": np.ones(shape),
        "slow": 1 - 0.01 * inside,  # a memory that lasts, so that faults in old state show
        "barely": 1 - 5e-4 * inside,
        "inside": 0.5 + 0.5 * inside,
        "fastest": np.full(shape, 0.5),
        "both ends": np.where(inside < 0.1, 0.5, 1.0),
    }[regime].astype(np.float32)


def _keys(rng: np.random.Generator, shape: tuple[int, ...], regime: str) -> Array:
    keys = unit_rows(normal(rng, shape))
    if regime == "repeated":
        return keys[:, :, rng.integers(0, min(3, shape[2]), shape[2])]
    if regime == "near-parallel":
        return unit_rows(keys[:, :, :1] + 0.1 * keys)
    if regime == "short":  # a scan must not normalise them
        return keys * _gate(rng, (*shape[:-1], 1), "both ends")
    return keys


@st.composite
def scan_cases(
    draw: st.DrawFn,
    operation: Operation,
    longest: int = 1030,
    shortest: int = 1,
    rows: tuple[tuple[int, int], ...] = _ROWS,
    mode: str = "norm",
    twice: bool = False,
) -> Case:
    """Only with `twice` are there `others`."""
    length = draw(lengths(longest, shortest))
    batch, heads = draw(st.sampled_from(rows))
    if batch * heads > 8:
        length = min(length, _LONGEST_WIDE // 2 + 1)
    wide = draw(rarely(5)) and length <= _LONGEST_WIDE and batch * heads <= 8
    key_width, value_width = draw(st.sampled_from(_WIDE if wide else _WIDTHS))
    regime: dict[str, Any] = {
        "keys": draw(st.sampled_from(("random", "repeated", "near-parallel", "short"))),
        "beta": draw(st.sampled_from(("open", "inside", "inside", "nearly shut", "both ends"))),
        "alpha": draw(
            st.sampled_from(("none", "slow", "slow", "barely", "inside", "fastest", "both ends"))
        ),
        # Values near 0.3 keep the surprise gain off its ceiling.
        "values": draw(magnitudes(1.0, 0.3, 0.3, 1e-4, 1e5)),
        "queries": draw(magnitudes(1.0, 1.0, 1e-3, 30.0)),
        "state": draw(st.sampled_from(("empty", "filled", "filled", "filled"))),
    }
    tokens = (batch, heads, length)
    writes: tuple[int, ...] = tokens
    if operation is operations.PRODUCT_SCAN:
        writes = (*tokens, draw(st.sampled_from((1, 2, 2, 3, 4))))
    rng = draw(generators)

    def fill() -> Inputs:
        size = regime["values"] / value_width**0.5
        state = normal(rng, (batch, heads, value_width, key_width), size)
        every = {
            "q": normal(rng, (*tokens, key_width), regime["queries"]),
            "k": _keys(rng, (*writes, key_width), regime["keys"]),
            "v": normal(rng, (*writes, value_width), size),
            "beta": _gate(rng, writes, regime["beta"]),
            "beta_erase": _gate(rng, writes, "both ends"),
            "alpha": _decay(rng, tokens, regime["alpha"]),
            "state": state if regime["state"] == "filled" else np.zeros_like(state),
            "mode": mode,
        }
        return {value.name: every[value.name] for value in operation.inputs}

    return {"regime": regime, "inputs": fill()} | ({"others": fill()} if twice else {})


def surprise_draws() -> Array:
    """A fine sample of tanh |N(0,1)|, which is the random surprise gain less 1."""
    return np.tanh(np.abs(np.random.default_rng(0).standard_normal(2**17)))


def each_scan(
    clause: str, cases: Callable[..., Cases] = scan_cases, **options: Any
) -> dict[str, Cases]:
    return {
        f"{operation.name.replace('_', '-')}.{clause}": cases(operation, **options)
        for operation in SCANS
    }


@st.composite
def feature_cases(draw: st.DrawFn, sizes: tuple[float, ...] = (1.0, 0.3, 3e-6)) -> Case:
    """At a length near 1e-6 the epsilon of the norm counts."""
    config = PrizmaConfig(
        d_model=draw(st.sampled_from((4, 6, 16, 32))),
        n_heads=1,
        feat_map=draw(st.sampled_from(KINDS)),
        feat_n2=draw(st.sampled_from((1, 0, 7, 96, 224))),
        feat_rank=draw(st.sampled_from((1, 3, 0))),
    )
    batch, heads = draw(st.sampled_from(((1, 1), (2, 3), (3, 1))))
    shape = (batch, heads, draw(lengths(129)), config.d_h)
    size, rng = np.float32(draw(magnitudes(*sizes))), draw(generators)
    x, other_x = (size * unit_rows(normal(rng, shape)) for _ in range(2))
    buffers, other_buffers = (draw_buffers(config, rng) for _ in range(2))
    return {
        "inputs": {"x": x, "kind": config.feat_map, "buffers": buffers},
        "others": {"x": other_x, "kind": config.feat_map, "buffers": other_buffers},
        "seed": draw(seeds),
    }


@st.composite
def window_cases(draw: st.DrawFn, longest: int = 1030, large: bool = False) -> Case:
    window = draw(st.sampled_from(WINDOWS))
    edges = st.sampled_from([max(1, window - 1), window, window + 1, 2 * window + 1])
    length = draw(st.one_of(lengths(longest), edges))
    batch, heads = draw(st.sampled_from(((1, 1), (2, 3), (3, 1), (1, 2))))
    shape = (batch, heads, length, draw(st.sampled_from((2, 5, 8, 16, 34, 64))))
    scores = "near ±100" if large else draw(st.sampled_from(("of unit keys", "normal", "normal")))
    size, rng = draw(magnitudes(1.0, 1e-4, 1e5)), draw(generators)

    def fill() -> Inputs:
        q, k = normal(rng, shape), normal(rng, shape)
        if scores == "of unit keys":
            q, k = unit_rows(q), unit_rows(k)
        elif large:  # e^100 is past float32, and a hidden key may outscore all those in reach
            k[..., 0] = np.where(np.arange(length) // (window + 1) % 2, -8, 8)
            q[..., 0] = rng.choice((-12.5, 12.5), shape[:3]) * shape[3] ** 0.5
        return {"q": q, "k": k, "v": normal(rng, shape, size), "window": window}

    return {"scores": scores, "inputs": fill(), "others": fill(), "seed": draw(seeds)}


@st.composite
def conv_cases(draw: st.DrawFn, shortest: int = 1) -> Case:
    length = draw(st.one_of(st.integers(shortest, 3), lengths(1030, shortest)))
    taps = draw(st.sampled_from((1, 2, 3, 4, 4, 7)))
    batch, width = draw(st.sampled_from(((1, 1), (2, 5), (3, 16), (1, 37))))
    size, rng = draw(magnitudes(1.0, 1.0, 1e-3, 100.0)), draw(generators)

    def fill() -> Inputs:
        return {
            "x": normal(rng, (batch, length, width), size),
            "weight": normal(rng, (width, 1, taps), taps**-0.5),
            "bias": normal(rng, (width,), size),
            "history": normal(rng, (batch, taps - 1, width), size),
        }

    pieces = draw(splits(length)) if shortest > 1 else [length]
    return {"inputs": fill(), "others": fill(), "pieces": pieces, "seed": draw(seeds)}
