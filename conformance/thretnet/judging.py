"""Ways of judging that several of ThRetNet's chapters share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.harness.comparator import rms
from conformance.harness.trial import Trial
from conformance.thretnet import limits
from spec.tensor import Array
from spec.thretnet.banks import BRANCHES


def has_moved(after: Array, before: Array, share: float = limits.MOVED) -> bool:
    return rms(after - before) > share * rms(before)


def require_moved(trial: Trial, after: Array, before: Array, otherwise: str) -> None:
    trial.require(has_moved(after, before), otherwise)


def require_gradient(trial: Trial, found: dict[str, Array], name: str, loss: str) -> None:
    gradient = found.get(name, np.zeros(1))
    trial.require(
        np.isfinite(gradient).all() and gradient.any(),
        f"a loss on {loss} gives {name} no gradient, or one that is not finite",
    )


def clock_factor(positions: Array, span: int) -> float:
    """How many times its own size a rotated result has, as far as rounded angles are concerned."""
    return 1 + int(positions.max()) / span


def holding_detached(equation: Callable[..., Any]) -> Callable[..., Any]:
    """Keep whatever `equation` detaches at the values that it had in the first call.

    Finite differences of the result are then the gradients that backpropagation should give.
    """
    recorded: list[Array] = []

    def held(*arguments: Any) -> Any:
        if recorded:
            replay = iter(recorded)
            return equation(*arguments, detach=lambda _: next(replay))

        def record(value: Array) -> Array:
            recorded.append(value)
            return value

        return equation(*arguments, detach=record)

    return held


def owner(name: str) -> str | None:
    """The phase that owns a tensor of the checkpoint, or None if the phases share it."""
    for bank, branch in BRANCHES.items():
        if f".write.{bank}." in name or branch.phase in name:
            return branch.phase
    return None
