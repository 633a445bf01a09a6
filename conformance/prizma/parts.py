"""Each operation below the model, with its equation."""

from collections.abc import Callable
from typing import Any

from seqconform import Operation, Part, also_as
from seqconform.conformance.common.part import by_operation
from seqconform.spec.prizma import equations, operations
from seqconform.spec.prizma.rearranged import in_chunks


def _scan(operation: Operation, equation: Callable[..., Any]) -> Part:
    def chunked(*arguments: Any) -> Any:
        inputs = {value.name: x for value, x in zip(operation.inputs, arguments, strict=True)}
        if operation is operations.ADDITIVE_SCAN:
            inputs["beta_erase"] = 0 * inputs["beta"]
        return equation(*arguments) if inputs.get("mode") == "norm" else in_chunks(inputs)

    return Part(
        operation,
        also_as(equation, chunked),
        is_random=lambda inputs: inputs.get("mode") == "random",
    )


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
