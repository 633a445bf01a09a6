"""The equations on one case: their true result, and what rounding makes of it."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from seqconform.conformance.core import scope
from seqconform.conformance.core.errors import OutOfRange
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.rounding import run_rounded
from seqconform.conformance.worker.wire import leaves, map_leaves

_HEADROOM = 4  # on the way to a result, right code may hold values this many times as large


def widened(tree: Any) -> Any:
    return map_leaves(lambda x: x.astype(np.float64) if precision.is_float_array(x) else x, tree)


class Oracle:
    """`equation(*arguments)`, which returns an array or a tuple of them. Nothing runs until needed.

    The float arrays among the arguments are first rounded as the adapter's are. A wide one
    must come in a dict, under its name.
    """

    def __init__(self, equation: Callable[..., Any], *arguments: Any) -> None:
        declared = arithmetic = precision.current()
        if scope.current().wide:  # code with a float32 state is narrow only in its products
            arithmetic = replace(
                precision.PRECISIONS["float32"],
                operand_bits=declared.operand_bits,
                operand_underflow=declared.underflow,
            )

        @functools.cache
        def evaluate(sample: int | None) -> Any:
            given = widened(precision.stored(arguments))
            if sample is not None:
                return run_rounded(equation, given, arithmetic, sample)
            results = equation(*given)
            if any((np.abs(x) > declared.largest / _HEADROOM).any() for x in leaves(results)):
                raise OutOfRange(f"the true result is too large for {declared.name}")
            return results

        self._evaluate: Callable[[int | None], Any] = evaluate

    @property
    def exact(self) -> Any:
        """In float64."""
        return self._evaluate(None)

    def rounded(self, sample: int) -> Any:
        """At the declared precision. Each sample is another way for the roundings to fall."""
        return self._evaluate(sample)

    def map(self, function: Callable[[Any], Any]) -> "Oracle":
        """The oracle of something that a check works out from the results, without rounding."""
        derived, evaluate = copy.copy(self), self._evaluate
        derived._evaluate = functools.cache(lambda sample: function(evaluate(sample)))
        return derived

    def __getitem__(self, index: Any) -> "Oracle":
        return self.map(lambda results: results[index])
