"""Cases for the short convolution, in a batch and in a pack."""

from collections.abc import Sequence
from typing import Any

from numpy.random import Generator

from seqconform import Inputs, Pick, lengths, normal, part_cases, sizes
from seqconform.conformance.gdn.part_cases import LAYOUTS, pack_offsets


def _filled(
    pick: Pick,
    rng: Generator,
    tokens: tuple[int, ...],
    rows: int,
    histories: Sequence[str] = ("given", "given", "zeros"),
) -> Inputs:
    # Where D equals W or S, no shape shows a swapped axis.
    channels, width = pick(sizes("D", (1, 3, 4, 8, 33, 130))), pick(sizes("W", (2, 4, 4, 3, 4, 5)))
    shorter = pick((1, 0), "history shorter by")
    width, kept = pick(sizes("W S", [(width, width - shorter)]))
    if kept not in (width - 1, width):  # SUPPORTS has moved it
        width = kept + shorter
    size, has_bias = pick((1.0, 1.0, 0.1, 1e-4, 100.0), "values"), pick((1, 0), "has_bias")
    given = pick(histories, "history") == "given"
    return {
        "x": normal(rng, (*tokens, channels), size),
        "weight": normal(rng, (channels, width), 0.5),
        "bias": normal(rng, (channels,), size if has_bias else 0.0),
        "has_bias": has_bias,
        "history": normal(rng, (rows, channels, kept), size if given else 0.0),
    }


@part_cases
def conv_cases(
    pick: Pick, rng: Generator, shortest: int = 1, longest: int = 300, **regimes: Any
) -> Inputs:
    batch = pick(sizes("B", (1, 2, 3)))
    return _filled(pick, rng, (batch, pick(lengths(longest, shortest))), batch, **regimes)


@part_cases
def packed_conv_cases(
    pick: Pick,
    rng: Generator,
    shortest: int = 1,
    longest: int = 300,
    rows: Sequence[int] = (1, 2, 3, 4, 5, 9),
    empty: Sequence[str] = ("nowhere",),
    layouts: Sequence[str] = LAYOUTS,
    **regimes: Any,
) -> Inputs:
    count, total = pick(sizes("N", rows)), pick(lengths(longest, shortest))
    offsets = pack_offsets(rng, count, total, pick(layouts, "lengths"), pick(empty, "empty"))
    return _filled(pick, rng, (int(offsets[-1]),), count, **regimes) | {"offsets": offsets}
