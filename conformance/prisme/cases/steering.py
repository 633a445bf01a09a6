"""Tunes a controller so that it stops at some positions, and picks singles and pairs at others."""

import numpy as np

from conformance.common.oracle import widened
from spec.prisme.actions import STOP
from spec.prisme.config import BUDGET_CAP, SLOTS, PrismeConfig
from spec.prisme.equations.workspace import GAIN, controller
from spec.tensor import Array

_SAMPLE = 48  # the positions that tuning looks at, per row


def _uphill(weights: dict[str, Array]) -> Array:
    """The change in an action's features that raises its gain by about 1."""
    gain = weights["controller.heads.weight"][GAIN]
    return 2 * gain / (gain @ gain)


def add_drift(config: PrismeConfig, weights: dict[str, Array], drift: float) -> None:
    """Have every Q change by about `drift` over the budget, by way of the step."""
    per_step = drift * BUDGET_CAP / config.max_budget
    weights["controller.in_proj.weight"][:, -2] += per_step * _uphill(weights)


def balance(
    config: PrismeConfig,
    weights: dict[str, Array],
    summary: Array,
    slots: Array,
    positions: Array,
    step: int,
    stopping: float,
) -> None:
    """Have pairs rival singles, and the share `stopping` of the positions choose STOP."""
    some = slice(None, None, 1 + len(positions) // _SAMPLE)
    state = widened((summary[:, some], slots[:, some], positions[some], step))
    own = {name: weights[name] for name in weights if name.startswith("controller.")}

    def values() -> Array:
        return controller(config, widened(own), *state)[2][..., :STOP]

    q = values()
    lead = np.median(q[..., :SLOTS].max(axis=-1) - q[..., SLOTS:].max(axis=-1))
    weights["controller.size_embed.weight"][1] += min(lead, 2.0) * _uphill(weights)
    # Zero goes halfway between two positions' best values, so that neither is a tie.
    best = np.unique(values().max(axis=-1).round(3))
    edges = np.concatenate([[best[0] - 1], best])
    stopped = min(int(np.ceil(stopping * len(best))), len(best) - 1)
    weights["controller.heads.bias"][GAIN] -= edges[stopped : stopped + 2].mean()
