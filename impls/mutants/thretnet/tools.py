"""Two ways to put a fault on top of `reference`: as one function, or in one of its classes.

`offered` names the one operation that the mutant offers, which is all that the suite can see of it.
"""

from collections.abc import Callable
from typing import Any

from impls.catalog import Operations
from impls.mutants.prizma.tools import _overriding as overriding
from impls.mutants.prizma.tools import rounded, with_gradient
from impls.reference.thretnet import Kernels, Layer, ThRetNetLM
from impls.reference.thretnet.adapter import OPERATIONS, operations
from impls.reference.thretnet.rows import Rows

__all__ = ["rounded", "with_gradient"]

RIGHT = Kernels()


def right(offered: str) -> Callable[..., Any]:
    return OPERATIONS[f"thretnet.{offered}"]


def offer(offered: str, function: Callable[..., Any]) -> Operations:
    return {f"thretnet.{offered}": function}


def model_with(offered: str = "model", /, **members: Any) -> Operations:
    return offer(offered, operations(overriding(ThRetNetLM, members))[f"thretnet.{offered}"])


def layer_with(offered: str, /, **members: Any) -> Operations:
    return model_with(offered, layer_type=overriding(Layer, members))


def kernels_with(offered: str, /, **members: Any) -> Operations:
    return model_with(offered, kernels_type=overriding(Kernels, members))


def rows_with(offered: str, /, **members: Any) -> Operations:
    return model_with(offered, rows_type=overriding(Rows, members))


def model_after(change: Callable[[Any], object]) -> Operations:
    """The model, after `change` has altered it in place."""

    def build(config: Any, weights: Any) -> ThRetNetLM:
        model = ThRetNetLM.from_weights(config, weights)
        change(model)
        return model

    return offer("model", build)
