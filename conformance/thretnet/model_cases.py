"""Cases for the model: rows of tokens whose EORs fall in every kind of place."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from seqconform import Array
from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import seeds
from seqconform.conformance.common.model_equations import Vocabulary
from seqconform.conformance.common.sizes import fitted_length
from seqconform.conformance.core.scope import fit
from seqconform.conformance.thretnet.configs import OPTIONS, configs
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations.model import regions
from seqconform.spec.thretnet.regions import Region

LAYOUTS = ("complete", "empty prompt", "adjacent EORs", "no EOR", "one EOR", "ends at an EOR")
# The oracle scores a row at a time, so a large batch repeats this many, which divides no tile.
_DISTINCT_ROWS = 7


def vocabulary(config: Mapping[str, Any]) -> Vocabulary:
    return Vocabulary(config["vocab"], marker=config["eor"])


def words(rng: np.random.Generator, config: Mapping[str, Any], *shape: int) -> Array:
    """Any tokens but EOR."""
    return vocabulary(config).words(rng, *shape)


def with_eors(config: Mapping[str, Any], tokens: Array, places: Sequence[Sequence[int]]) -> Array:
    """A row for each entry of `places`: `tokens`, which has no EOR, with EORs put there."""
    placed = np.broadcast_to(tokens, (len(places), tokens.shape[-1])).copy()
    for row, columns in zip(placed, places, strict=True):
        row[list(columns)] = config["eor"]
    return placed


def rows(
    rng: np.random.Generator, config: Mapping[str, Any], layouts: Sequence[str], length: int
) -> Array:
    """From 8 tokens on, a complete row has two or more in each region besides the second EOR."""

    def eors(layout: str) -> set[int]:
        first = int(rng.integers(length // 4, length * 3 // 8 + 1))
        second = int(rng.integers(length * 5 // 8, max(length * 3 // 4, length * 5 // 8 + 1)))
        return {
            "complete": {first, second},
            "empty prompt": {0, second // 2},
            "adjacent EORs": {length // 8, min(length // 8 + 1, length - 1)},
            "no EOR": set[int](),
            "one EOR": {second},
            "ends at an EOR": {second, length - 1},
        }[layout]

    batch, length = fit("B", len(layouts)), fitted_length(length)
    layouts = list(itertools.islice(itertools.cycle(layouts), min(batch, _DISTINCT_ROWS)))
    tokens = words(rng, config, len(layouts), length)
    placed = with_eors(config, tokens, [sorted(eors(layout)) for layout in layouts])
    return np.resize(placed, (batch, length))


def region_masks(config: Mapping[str, Any], tokens: Array) -> dict[Region, Array]:
    """Where each region is, leaving out the second EOR, whose region the document leaves open."""
    early, late = (
        regions(ThRetNetConfig.model_validate({**config, "second_eor": each}), tokens)
        for each in ("finalization", "reasoning")
    )
    return {region: (early == region) & (late == region) for region in Region}


class Batch(NamedTuple):
    layouts: Sequence[str] = ("complete",)
    length: int = 8
    faint: bool = False  # whether its model has faint weights


@st.composite
def model_cases(
    draw: st.DrawFn,
    /,
    *batches: Batch,
    options: Sequence[tuple[str, str]] = OPTIONS,
    **extras: st.SearchStrategy[Any],
) -> Case:
    """A `config`, the `seed` of its weights, and the `tokens` of one of `batches`."""
    config, seed = draw(configs(options)), draw(seeds)
    layouts, length, faint = draw(st.sampled_from(batches or [Batch()]))
    tokens = rows(np.random.default_rng([seed, 1]), config, layouts, length)
    drawn = {name: draw(strategy) for name, strategy in extras.items()}
    return {"config": config, "seed": seed, "faint": faint, "tokens": tokens, **drawn}
