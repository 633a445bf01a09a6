"""Strategies for sizes and lengths. Each shrinks towards the option that it lists first.

Arrays are filled from a drawn seed, so hypothesis shrinks sizes and regimes, not single values.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from seqconform.conformance.checks.check import Case, Cases
from seqconform.conformance.common.sizes import sizes
from seqconform.conformance.core.scope import fit
from seqconform.conformance.numerics.precision import within_range
from seqconform.spec.tensor import Array

Pick: TypeAlias = Callable[..., Any]
Rng: TypeAlias = np.random.Generator

seeds = st.integers(0, 2**31 - 1)
generators = seeds.map(np.random.default_rng)

_EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257)
_POOL = 2**16
_LONG = (300, 513, 1030)


def lengths(longest: int, shortest: int = 1) -> st.SearchStrategy[int]:
    """Lengths at and beside each power of two, and some of several hundred."""
    return sizes("T", [each for each in _EDGES + _LONG if shortest <= each <= longest])


def part_cases(fill: Callable[..., dict[str, Any]]) -> Callable[..., Cases]:
    """Turn `fill(pick, rng, ...)`, which returns a part's inputs, into a maker of strategies.

    `pick(options)` draws from a sequence or a strategy; a pick that is given a name can be
    pinned, and shows in the report under `regime`. A case has the `inputs` and a `seed` for the
    check's own use. With `twice=True` it has `others` too, from the same picks with other values.
    """

    @st.composite
    def cases(draw: st.DrawFn, /, *arguments: Any, twice: bool = False, **options: Any) -> Case:
        picks, regime, seed = [], {}, draw(seeds)

        def pick(among: Any, name: str = "") -> Any:
            drawable = isinstance(among, st.SearchStrategy)
            picks.append(draw(among if drawable else st.sampled_from(among)))
            if name:
                regime[name] = picks[-1] = fit(name, picks[-1])
            return picks[-1]

        rng = np.random.default_rng([seed, 1])
        case = {"inputs": fill(pick, rng, *arguments, **options), "seed": seed}
        if twice:
            case["others"] = fill(lambda *_: picks.pop(0), rng, *arguments, **options)
        return {"regime": regime, **case} if regime else case

    return cases


@st.composite
def named(draw: st.DrawFn, /, **strategies: st.SearchStrategy[Any]) -> Case:
    """Like `st.fixed_dictionaries`, whose order of drawing changes between versions."""
    return {name: draw(strategy) for name, strategy in strategies.items()}


def rarely(one_in: int) -> st.SearchStrategy[bool]:
    """True exactly once in every `one_in` cases."""
    return st.integers(1, one_in).map(lambda card: card == one_in)


@st.composite
def splits(draw: st.DrawFn, length: int) -> list[int]:
    """The sizes of two or more calls that add up to `length`, which is at least 2."""
    style = draw(st.sampled_from(("two", "several", "first alone", "then singles")))
    if style == "first alone":
        cuts = {1}
    elif style == "then singles":
        cuts = set(range(max(1, length - 4), length))
    else:
        cuts = {draw(st.integers(1, length - 1)) for _ in range(1 if style == "two" else 4)}
    return np.diff([0, *sorted(cuts), length]).tolist()


@st.composite
def with_splits(draw: st.DrawFn, cases: Cases, array: str, axis: int) -> Case:
    """`cases` with `pieces`: the lengths of calls that add up to this axis of the named array."""
    case = draw(cases)
    return case | {"pieces": draw(splits(case.get("inputs", case)[array].shape[axis]))}


def spans(counts: Sequence[int]) -> list[slice]:
    ends = np.cumsum(counts).tolist()
    return [slice(end - count, end) for count, end in zip(counts, ends, strict=True)]


def independent_normal(rng: Rng, shape: Sequence[int], scale: float = 1.0) -> Array:
    """Saved cases draw values again from their seeds, so this must never change."""
    return rng.standard_normal(tuple(shape), dtype=np.float32) * np.float32(within_range(scale))


def normal(rng: Rng, shape: Sequence[int], scale: float = 1.0) -> Array:
    """A large array is picked from fewer draws, which is three times as fast."""
    if math.prod(shape) <= 4 * _POOL:
        return independent_normal(rng, shape, scale)
    pool = independent_normal(rng, [_POOL], scale)
    return pool.take(rng.integers(_POOL, size=tuple(shape), dtype=np.uint16))


def unit_rows(array: Array) -> Array:
    array = np.where(array.any(-1, keepdims=True), array, 1)  # a row of one draw can be zero
    return (array / np.linalg.norm(array, axis=-1, keepdims=True)).astype(np.float32)


def other_tokens(rng: Rng, tokens: Array, vocab: int) -> Array:
    """Ids that differ from `tokens` everywhere."""
    return (tokens + rng.integers(1, vocab, tokens.shape)) % vocab
