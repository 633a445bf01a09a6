"""Cases for the model, with edits that really run and a mix of depths in one batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import sizes
from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import generators, seeds
from seqconform.conformance.common.weights import zeroed
from seqconform.conformance.core.scope import fit, pinned_or
from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.numerics.precision import current, within_range
from seqconform.conformance.prisme.configs import configs
from seqconform.conformance.prisme.model import first_judged
from seqconform.conformance.prisme.part_cases import draw_tokens
from seqconform.conformance.prisme.weights import (
    NEUTRAL_SCALE,
    add_drift,
    balance,
    draw_weights,
    favouring,
)
from seqconform.spec.prisme.actions import action_cost
from seqconform.spec.prisme.config import SLOTS, PrismeConfig
from seqconform.spec.prisme.equations.backbone import residual_stream
from seqconform.spec.prisme.equations.workspace import bank

SHAPES = ((1, 2), (2, 5), (3, 9), (1, 17), (2, 33))  # (B, T)
# How far every Q drifts over the budget. As it falls, positions stop one after another. As it
# rises, those that have stopped would gain by resuming.
FALLING, RISING = -2.0, 3.0
_ONE_IN_THREE = st.sampled_from((True, False, False))


def _tamed(config: PrismeConfig, length: int, scale: float) -> PrismeConfig:
    tamed = {
        "clip": config.clip * scale,
        # Larger writes amplify rounding from edit to edit.
        "eta_max": min(config.eta_max, 2.2 / config.clip),
        # Beside a tiny backbone an edit is so costly that it would swamp every gain.
        "cost_weight": config.cost_weight / max(1.0, action_cost(config, 1, 0) / 4),
        # A long row is there for its length, and two edits show that as well as eight.
        "max_budget": min(config.max_budget, 2) if length > 60 else config.max_budget,
    }
    return config.model_copy(update={name: fit(name, value) for name, value in tamed.items()})


@st.composite
def model_cases(
    draw: st.DrawFn,
    /,
    *,
    neutral: bool = False,
    shapes: Sequence[tuple[int, int]] = SHAPES,
    scales: Sequence[float] = (1.0,),
    drifts: Sequence[float] = (FALLING, RISING, FALLING),
    silence: Sequence[str] = (),
    stopping: float = 0.2,
    layers: Sequence[int] = (1, 2),
    budgets: Sequence[int] = (2, 8, 5),
    **fields: Any,
) -> Case:
    """The share `stopping` of the positions makes no edit. `silence` lists tensors to set to zero.

    A `neutral` case is one on which every faithful reading of the document gives the same logits.
    """
    config = draw(configs(neutral=neutral, layers=layers, budgets=budgets, **fields))
    rng, (batch, length) = draw(generators), draw(sizes("B T", shapes))
    scale = within_range(NEUTRAL_SCALE if neutral else draw(st.sampled_from(scales)))
    config = _tamed(config, length, scale)
    weights = zeroed(draw_weights(rng, config, scale=scale, neutral=neutral), *silence)
    tokens = draw_tokens(rng, config.vocab, batch, length)
    # At a coarse precision most positions have a near-tie, which would excuse any difference.
    if current().name != "float32" and pinned_or("favouring", draw(_ONE_IN_THREE)):
        weights = favouring(weights, int(rng.integers(SLOTS)), scale)
    elif config.max_budget:
        if not neutral:
            add_drift(config, weights, draw(st.sampled_from(drifts)))
        exact = widened(weights)
        _, _, summary, slots = bank(config, exact, residual_stream(config, exact, tokens))
        first = first_judged(config, length)
        judged = (summary[:, first:], slots[:, first:], np.arange(first, length))
        balance(config, weights, *judged, 0, stopping=stopping)
    seed = draw(seeds)
    return {"config": config.model_dump(), "weights": weights, "tokens": tokens, "seed": seed}
