"""Cases for the part operations. `inputs` holds the arguments by name, and `seed` is spare."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import generators, lengths, magnitudes, normal, seeds
from conformance.harness.check import Case
from conformance.harness.oracle import widened
from conformance.harness.precision import within_range
from conformance.prisme.configs import WIDE_WORKSPACES, changed, configs
from conformance.prisme.weights import NEUTRAL_SCALE, balance, draw_weights, scaled, silenced
from spec.prisme.actions import STOP
from spec.prisme.config import SLOTS, PrismeConfig
from spec.prisme.equations.workspace import propose
from spec.tensor import Array

SCALES = (1.0, 1e-3, 300.0)
SHAPES = ((1, 1), (2, 3), (3, 5), (1, 17), (2, 9), (5, 1), (1, 70))  # (B, T)


def _case(draw: st.DrawFn, config: PrismeConfig, **inputs: Any) -> Case:
    return {"inputs": {"config": config.model_dump(), **inputs}, "seed": draw(seeds)}


def _scale(draw: st.DrawFn, neutral: bool, scales: Sequence[float]) -> float:
    return draw(magnitudes(*((NEUTRAL_SCALE, 300.0) if neutral else scales)))


def draw_tokens(rng: np.random.Generator, vocab: int, batch: int, length: int) -> Array:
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


@st.composite
def backbone_cases(
    draw: st.DrawFn,
    /,
    *,
    neutral: bool = False,
    length: st.SearchStrategy[int] | None = None,
    batches: Sequence[int] = (1, 2, 3),
    scales: Sequence[float] = SCALES,
    sharpness: Sequence[float] = (1.0, 2.0),
    silence: Sequence[str] = (),
    all_channels: bool = False,
    **sizes: Any,
) -> Case:
    """With `all_channels`, a case is neutral in all but the pairing of the rotated channels."""
    config, rng = draw(configs(neutral=neutral, **sizes)), draw(generators)
    weights = draw_weights(
        rng,
        config,
        "backbone",
        scale=_scale(draw, neutral, scales),
        sharpness=draw(st.sampled_from(sharpness)),
        neutral=neutral and not all_channels,
    )
    count = draw(lengths(33) if length is None else length)
    batch = draw(st.sampled_from(batches)) if count < 100 else min(batches)
    tokens = draw_tokens(rng, config.vocab, batch, count)
    return _case(draw, config, weights=silenced(weights, *silence), tokens=tokens)


@st.composite
def bank_cases(draw: st.DrawFn, /, *, neutral: bool = False) -> Case:
    config, rng = draw(configs(workspaces=WIDE_WORKSPACES)), draw(generators)
    shape = draw(st.sampled_from(SHAPES))
    scales = (NEUTRAL_SCALE, 1e4) if neutral else (0, 1e-4, 1e-3, 1e-2, 1)
    sizes = rng.choice([within_range(each) for each in scales], (*shape, 1))
    hidden = (normal(rng, (*shape, config.d_model)) * sizes).astype(np.float32)
    return _case(draw, config, weights=draw_weights(rng, config, "bank"), hidden=hidden)


@st.composite
def edit_cases(
    draw: st.DrawFn,
    /,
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
    **sizes: Any,
) -> Case:
    """The actions are dealt evenly. In half the cases the clip is at the median proposed change."""
    config, rng = draw(configs(workspaces=workspaces, **sizes)), draw(generators)
    (batch, length), width = draw(st.sampled_from(shapes)), config.workspace_width
    scale, sharp = _scale(draw, neutral, scales), draw(st.sampled_from(sharpness))
    weights = draw_weights(rng, config, "editor", scale=scale, sharpness=sharp, neutral=neutral)
    weights["editor.gate.bias"] += draw(st.sampled_from(gates))
    bank_shape = (batch, length + draw(st.sampled_from(pasts)), width)
    inputs = {
        "weights": silenced(weights, *silence),
        "slots": normal(rng, (batch, length, SLOTS, width), scale),
        "keys": normal(rng, bank_shape),
        "values": normal(rng, bank_shape),
        "actions": np.resize(rng.permutation(np.array(actions)), (batch, length)),
        "step": draw(st.integers(0, config.max_budget - 1)),
    }
    clip = config.clip * scale
    if draw(st.booleans()):
        old, proposed = propose(config, *widened(list(inputs.values())))
        clip = 0.99 * float(np.median(np.sqrt(np.mean((proposed - old) ** 2, axis=-1)))) or clip
    return _case(draw, changed(config, clip=clip), **inputs)


@st.composite
def controller_cases(
    draw: st.DrawFn,
    /,
    *,
    neutral: bool = False,
    shapes: Sequence[tuple[int, int]] = SHAPES,
    spreads: Sequence[float] = (1.0,),
    state_scales: Sequence[float] = (1.0,),
    workspaces: Sequence[tuple[int, int, int]] = WIDE_WORKSPACES,
    **sizes: Any,
) -> Case:
    """A position's slots differ by one of `spreads`; the input of f has one of `state_scales`."""
    config = draw(configs(neutral=neutral, workspaces=workspaces, **sizes))
    rng, shape, width = draw(generators), draw(st.sampled_from(shapes)), config.workspace_width
    weights = draw_weights(rng, config, "controller", neutral=neutral)
    weights = scaled(weights, draw(magnitudes(*state_scales)), "*in_proj*")
    summary = normal(rng, (*shape, width))
    spread = draw(st.sampled_from(spreads))
    slots = normal(rng, (*shape, 1, width)) + normal(rng, (*shape, SLOTS, width), spread)
    first = draw(st.sampled_from((0, 5, 250, 4090, 100_000)))
    positions = first + np.arange(shape[1])
    if draw(st.booleans()):
        positions = rng.integers(2 * first + 100, size=shape[1])
    step = draw(st.integers(0, config.max_budget - 1))
    balance(config, weights, summary, slots, positions, step, stopping=0.3)
    return _case(
        draw, config, weights=weights, summary=summary, slots=slots, positions=positions, step=step
    )


@st.composite
def readout_cases(
    draw: st.DrawFn,
    /,
    *,
    shapes: Sequence[tuple[int, int]] = SHAPES,
    sharpness: Sequence[float] = (1.0, 2.0),
    silence: Sequence[str] = (),
    workspaces: Sequence[tuple[int, int, int]] = WIDE_WORKSPACES,
    **sizes: Any,
) -> Case:
    config, rng = draw(configs(workspaces=workspaces, **sizes)), draw(generators)
    shape, width = draw(st.sampled_from(shapes)), config.workspace_width
    scale, sharp = draw(magnitudes(*SCALES)), draw(st.sampled_from(sharpness))
    initial = normal(rng, (*shape, SLOTS, width), scale)
    edited = rng.random((*shape, SLOTS, 1)) < draw(st.sampled_from((1.0, 0.3)))
    weights = draw_weights(rng, config, "readout", scale=scale, sharpness=sharp)
    return _case(
        draw,
        config,
        weights=silenced(weights, *silence),
        summary=normal(rng, (*shape, width), scale),
        initial=initial,
        final=initial + edited * normal(rng, initial.shape, scale),
    )
