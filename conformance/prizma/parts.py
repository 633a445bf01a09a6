"""Each operation below the whole model, with its equation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.common.part import Part, by_operation
from spec.operation import Operation
from spec.prizma import equations, operations
from spec.tensor import Array


def _scan(operation: Operation, equation: Callable[..., Any]) -> Part:
    """A chunked scan keeps its entering state whole, and adds a product for what the tokens change.

    Where they erase that state, the two cancel and leave their rounding, which a loop over tokens
    would have erased too. So the results are split and summed in the same way here.
    """
    names = [value.name for value in operation.inputs]

    def in_two_terms(*arguments: Any) -> tuple[Array, ...]:
        q, alpha, state = (arguments[names.index(name)] for name in ("q", "alpha", "state"))
        decay = np.concatenate([np.ones((*alpha.shape[:2], 1)), alpha], axis=2).cumprod(axis=2)
        kept = decay[..., :-1, None] * (q @ state.mT), decay[..., -1, None, None] * state
        pairs = zip(kept, equation(*arguments), strict=True)
        return tuple(old + (new - old) @ np.eye(new.shape[-1]) for old, new in pairs)

    return Part(operation, in_two_terms)


SCANS = by_operation(
    _scan(operations.DELTA_SCAN, equations.delta_scan),
    _scan(operations.ADDITIVE_SCAN, equations.additive_scan),
    _scan(operations.DECOUPLED_SCAN, equations.decoupled_scan),
    _scan(operations.SURPRISE_SCAN, equations.surprise_scan),
    _scan(operations.PRODUCT_SCAN, equations.product_scan),
)
FEATURES = Part(operations.FEATURE_MAP, equations.feature_map, untrained=("buffers",))
WINDOW = Part(operations.WINDOW_ATTENTION, equations.window_attention)
CONV = Part(operations.CAUSAL_CONV, equations.causal_conv)
PARTS = SCANS | by_operation(FEATURES, WINDOW, CONV)
