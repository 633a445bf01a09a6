"""PRISME's other readings as equations, and common mistakes."""

import numpy as np

from seqconform.spec.departure import Departure, other_choice
from seqconform.spec.maths import rms_norm, with_neighbours_paired
from seqconform.spec.prisme import readings
from seqconform.spec.prisme.equations.backbone import key_heads, rotate
from seqconform.spec.prisme.equations.layers import attend, norm, swiglu
from seqconform.spec.prisme.equations.workspace import (
    clipped,
    edit_costs,
    progress,
    propose,
    readout,
    state_features,
)
from seqconform.spec.tensor import Array, Weights

_CONTEXT_BIAS = "editor.ctx_proj.bias"


def _times(weights: Weights, name: str, factor: float) -> dict[str, Array]:
    return {**weights, name: factor * weights[name]}


def _exchanged(weights: Weights, name: str) -> dict[str, Array]:
    gate, up = (f"{name}.{part}_proj.weight" for part in ("gate", "up"))
    return {**weights, gate: weights[up], up: weights[gate]}


DEPARTURES = (
    other_choice(
        readings.GEOMETRY,
        "no-context-bias",
        {propose: lambda ours, config, w, *rest: ours(config, _times(w, _CONTEXT_BIAS, 0), *rest)},
        _CONTEXT_BIAS,
    ),
    other_choice(
        readings.NORM_EPSILON,
        "1e-5",
        {norm: lambda _, weights, name, x: rms_norm(x, 1e-5) * weights[f"{name}.weight"]},
    ),
    other_choice(readings.ROTARY_PAIRS, "neighbours", {rotate: with_neighbours_paired}),
    other_choice(
        readings.HEAD_GROUPS,
        "alternating",
        {key_heads: lambda _, config: np.arange(config.n_heads) % config.n_kv_heads},
    ),
    other_choice(
        readings.PROGRESS,
        "over-budget",
        {
            progress: lambda _, config, step: [
                step / config.max_budget,
                1 - step / config.max_budget,
            ]
        },
    ),
    other_choice(
        readings.CLIP_EPSILON, "1e-8", {clipped: lambda ours, delta, clip: ours(delta, clip, 1e-8)}
    ),
    other_choice(
        readings.STATE_FEATURES,
        "no-residual",
        {
            state_features: lambda _, w, x: swiglu(
                w, "controller.mlp", norm(w, "controller.mlp_norm", x)
            )
        },
    ),
    other_choice(
        readings.COST,
        "position-free",  # position −1 has a prefix of no tokens
        {edit_costs: lambda ours, config, positions: ours(config, np.full_like(positions, -1))},
    ),
    Departure("Q has no cost term", {edit_costs: lambda true, *arguments: 0 * true(*arguments)}),
    Departure(
        "attention's scale of D^−0.5 is missing",
        {attend: lambda true, q, k, v, heads: true(q * np.sqrt(q.shape[-1] / heads), k, v, heads)},
    ),
    Departure(
        "attention's scale is that of the whole width, not of a head",
        {attend: lambda true, q, k, v, heads: true(q / np.sqrt(heads), k, v, heads)},
    ),
    Departure(
        "the readout's scale of 1/√w is missing",
        {
            readout: lambda true, config, w, *slots: true(
                config, _times(w, "readout.q_proj.weight", config.workspace_width**0.5), *slots
            )
        },
    ),
    Departure(
        "SwiGLU's gate and up projections are exchanged",
        {swiglu: lambda true, weights, name, x: true(_exchanged(weights, name), name, x)},
    ),
    Departure("RoPE is missing", {rotate: lambda _, x: x}),
    Departure("a write is not clipped", {clipped: lambda _, delta, clip: delta}),
)
