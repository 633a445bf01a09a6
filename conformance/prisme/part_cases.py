"""Cases for the parts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Inputs, Pick, lengths, normal, part_cases, sizes
from seqconform.conformance.common.drawing import Rng
from seqconform.conformance.common.sizes import fitted_length
from seqconform.conformance.common.weights import scaled, zeroed
from seqconform.conformance.core.scope import fit, pinned_or
from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.prisme.configs import WIDE_WORKSPACES, configs
from seqconform.conformance.prisme.weights import NEUTRAL_SCALE, balance, draw_weights
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import SLOTS
from seqconform.spec.prisme.equations.workspace import propose

SCALES = (1.0, 1e-3, 300.0)
SHAPES = ((1, 1), (2, 3), (3, 5), (1, 17), (2, 9), (5, 1), (1, 70))  # (B, T)


def _scale(pick: Pick, neutral: bool, scales: Sequence[float]) -> float:
    return within_range(pick((NEUTRAL_SCALE, 300.0) if neutral else scales))


def draw_tokens(rng: Rng, vocab: int, batch: int, length: int) -> Array:
    tokens = rng.integers(vocab, size=(batch, length))
    tokens.flat[rng.integers(tokens.size, size=2)] = 0, vocab - 1
    return tokens


def with_bad_tokens(tokens: Array, vocab: int, seed: int) -> Iterator[tuple[int, Array]]:
    """An id just outside each end of the vocabulary, and a copy of `tokens` that holds it once."""
    rng = np.random.default_rng(seed)
    for bad in (vocab, -1):
        spoiled = tokens.copy()
        spoiled.flat[rng.integers(tokens.size)] = bad
        yield bad, spoiled


@part_cases
def backbone_cases(
    pick: Pick,
    rng: Rng,
    *,
    neutral: bool = False,
    length: st.SearchStrategy[int] | None = None,
    batches: Sequence[int] = (1, 2, 3),
    scales: Sequence[float] = SCALES,
    sharpness: Sequence[float] = (1.0, 2.0),
    silence: Sequence[str] = (),
    all_channels: bool = False,
    **fields: Any,
) -> Inputs:
    """With `all_channels`, a case is neutral in all but the pairing of the rotated channels."""
    config = pick(configs(neutral=neutral, **fields))
    scale, sharp = _scale(pick, neutral, scales), pick(sharpness)
    plain = neutral and not all_channels
    weights = draw_weights(rng, config, "backbone", scale=scale, sharpness=sharp, neutral=plain)
    count = fitted_length(pick(lengths(33) if length is None else length))
    batch = fit("B", pick(batches) if count < 100 else min(batches))
    tokens = draw_tokens(rng, config.vocab, batch, count)
    return {"config": config.model_dump(), "weights": zeroed(weights, *silence), "tokens": tokens}


@part_cases
def bank_cases(pick: Pick, rng: Rng, *, neutral: bool = False) -> Inputs:
    config = pick(configs(workspaces=WIDE_WORKSPACES))
    shape = pick(sizes("B T", SHAPES))
    scales = (NEUTRAL_SCALE, 1e4) if neutral else (0, 1e-4, 1e-3, 1e-2, 1)
    rows = rng.choice([within_range(each) for each in scales], (*shape, 1))
    hidden = (normal(rng, (*shape, config.d_model)) * rows).astype(np.float32)
    weights = draw_weights(rng, config, "bank")
    return {"config": config.model_dump(), "weights": weights, "hidden": hidden}


@part_cases
def edit_cases(
    pick: Pick,
    rng: Rng,
    *,
    neutral: bool = False,
    shapes: Sequence[tuple[int, int]] = SHAPES,
    pasts: Sequence[int] = (0, 1, 6, 0, 63, 128, 520),
    scales: Sequence[float] = SCALES,
    sharpness: Sequence[float] = (1.0, 2.0),
    gates: Sequence[float] = (0.0, 2.0),
    silence: Sequence[str] = (),
    actions: Sequence[int] = range(STOP + 1),
    workspaces: Sequence[tuple[int, int, int]] = WIDE_WORKSPACES,
    **fields: Any,
) -> Inputs:
    """The actions are dealt evenly. In half the cases the clip is at the median proposed change."""
    config = pick(configs(workspaces=workspaces, **fields))
    (batch, length), width = pick(sizes("B T", shapes)), config.workspace_width
    scale, sharp = _scale(pick, neutral, scales), pick(sharpness)
    weights = draw_weights(rng, config, "editor", scale=scale, sharpness=sharp, neutral=neutral)
    weights["editor.gate.bias"] += pick(gates)
    bank_shape = (batch, max(length, fit("N", length + pinned_or("past", pick(pasts)))), width)
    inputs = {
        "weights": zeroed(weights, *silence),
        "slots": normal(rng, (batch, length, SLOTS, width), scale),
        "keys": normal(rng, bank_shape),
        "values": normal(rng, bank_shape),
        "actions": np.resize(rng.permutation(np.array(actions)), (batch, length)),
        "step": pick(st.integers(0, config.max_budget - 1)),
    }
    clip = config.clip * scale
    if pick(st.booleans()):
        old, proposed = propose(config, *widened(list(inputs.values())))
        clip = 0.99 * float(np.median(np.sqrt(np.mean((proposed - old) ** 2, axis=-1)))) or clip
    return {"config": config.model_dump() | {"clip": fit("clip", clip)}, **inputs}


@part_cases
def controller_cases(
    pick: Pick,
    rng: Rng,
    *,
    neutral: bool = False,
    shapes: Sequence[tuple[int, int]] = SHAPES,
    spreads: Sequence[float] = (1.0,),
    state_scales: Sequence[float] = (1.0,),
    workspaces: Sequence[tuple[int, int, int]] = WIDE_WORKSPACES,
    **fields: Any,
) -> Inputs:
    """A position's slots differ by one of `spreads`; the input of f has one of `state_scales`."""
    config = pick(configs(neutral=neutral, workspaces=workspaces, **fields))
    shape, width = pick(sizes("B T", shapes)), config.workspace_width
    weights = draw_weights(rng, config, "controller", neutral=neutral)
    weights = scaled(weights, within_range(pick(state_scales)), "*in_proj*")
    summary = normal(rng, (*shape, width))
    spread = pick(spreads)
    slots = normal(rng, (*shape, 1, width)) + normal(rng, (*shape, SLOTS, width), spread)
    first = pick((0, 5, 250, 4090, 100_000))
    positions = first + np.arange(shape[1])
    if pick(st.booleans()):
        positions = rng.integers(2 * first + 100, size=shape[1])
    step = pick(st.integers(0, config.max_budget - 1))
    balance(config, weights, summary, slots, positions, step, stopping=0.3)
    state = {"summary": summary, "slots": slots, "positions": positions, "step": step}
    return {"config": config.model_dump(), "weights": weights, **state}


@part_cases
def readout_cases(
    pick: Pick,
    rng: Rng,
    *,
    shapes: Sequence[tuple[int, int]] = SHAPES,
    sharpness: Sequence[float] = (1.0, 2.0),
    silence: Sequence[str] = (),
    workspaces: Sequence[tuple[int, int, int]] = WIDE_WORKSPACES,
    **fields: Any,
) -> Inputs:
    config = pick(configs(workspaces=workspaces, **fields))
    shape, width = pick(sizes("B T", shapes)), config.workspace_width
    scale, sharp = within_range(pick(SCALES)), pick(sharpness)
    initial = normal(rng, (*shape, SLOTS, width), scale)
    edited = rng.random((*shape, SLOTS, 1)) < pick((1.0, 0.3))
    weights = draw_weights(rng, config, "readout", scale=scale, sharpness=sharp)
    return {
        "config": config.model_dump(),
        "weights": zeroed(weights, *silence),
        "summary": normal(rng, (*shape, width), scale),
        "initial": initial,
        "final": initial + edited * normal(rng, initial.shape, scale),
    }
