"""Inputs for the five scans."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import generators, lengths, normal, rarely, unit_rows
from conformance.common.oracle import WithTerms
from conformance.harness.check import Case
from spec.operation import Operation
from spec.prizma import equations, operations
from spec.tensor import Array


def _in_chunks(operation: Operation, equation: Callable[..., Any]) -> WithTerms:
    """A chunked scan keeps the entering state whole, and subtracts what the chunk erases of it."""

    def terms(*arguments: Any) -> tuple[float, float]:
        inputs = {value.name: x for value, x in zip(operation.inputs, arguments, strict=True)}
        kept = inputs["alpha"].prod(axis=2)[..., None, None] * inputs["state"]
        return 0.0, float(np.abs(kept).max())

    return WithTerms(equation, terms)


EQUATIONS: dict[Operation, Callable[..., Any]] = {
    operation: _in_chunks(operation, equation)
    for operation, equation in (
        (operations.DELTA_SCAN, equations.delta_scan),
        (operations.ADDITIVE_SCAN, equations.additive_scan),
        (operations.DECOUPLED_SCAN, equations.decoupled_scan),
        (operations.SURPRISE_SCAN, equations.surprise_scan),
        (operations.PRODUCT_SCAN, equations.product_scan),
    )
}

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
    """`inputs` holds the arguments by name. With `twice`, `others` holds more of those shapes."""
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
        "values": draw(st.sampled_from((1.0, 0.3, 0.3, 1e-4, 1e5))),
        "queries": draw(st.sampled_from((1.0, 1.0, 1e-3, 30.0))),
        "state": draw(st.sampled_from(("empty", "filled", "filled", "filled"))),
    }
    tokens = (batch, heads, length)
    writes: tuple[int, ...] = tokens
    if operation is operations.PRODUCT_SCAN:
        writes = (*tokens, draw(st.sampled_from((1, 2, 2, 3, 4))))
    rng = draw(generators)

    def fill() -> dict[str, Any]:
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
