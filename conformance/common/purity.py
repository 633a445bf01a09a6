"""The checks of `Section.purity`: an operation has no memory and no side effect."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from conformance.common.oracle import Expected, as_tuple, require_results
from conformance.harness.comparator import Limit
from conformance.harness.trial import Trial
from spec.operation import Operation


def require_inputs_unchanged(trial: Trial) -> None:
    """No call of this trial so far has written to an argument."""
    trial.require(trial.calls and not trial.changed_inputs, "; ".join(trial.changed_inputs[:3]))


def require_independent_calls(
    trial: Trial,
    operation: Operation,
    equation: Callable[..., Any],
    first: Sequence[Any],
    second: Sequence[Any],
    limit: Limit,
    only: Collection[str] = (),
) -> None:
    """`first` and `second` are different arguments of the same shapes. `only` names results."""
    expected, call = Expected(equation, *first), trial.calls
    before = trial.call(operation, *first)
    require_results(trial, operation, before, expected, limit, only)
    # The same shapes with other values: a result remembered by shape is now wrong.
    after = trial.call(operation, *second)
    require_results(trial, operation, after, Expected(equation, *second), limit, only)
    for value, now, then in zip(
        operation.outputs, trial.reread(call), as_tuple(before), strict=True
    ):
        if isinstance(then, np.ndarray):
            what = f"after a second call, the first call's {value.name}"
            trial.same(what, now, then, " ".join(value.shape))
    # The same arrays with other values: a result remembered by address is now wrong.
    again = trial.call(operation, *first, reuse_buffers=True)
    require_results(trial, operation, again, expected, limit, only)
