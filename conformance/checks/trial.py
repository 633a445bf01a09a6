"""What a check uses to call the implementation and to judge its answers."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checks.caller import Caller
from seqconform.conformance.checks.model import Model
from seqconform.conformance.core.errors import (
    Inexact,
    NotOffered,
    Raised,
    Violation,
)
from seqconform.conformance.core.results import Margin
from seqconform.conformance.numerics import comparator
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.spec.clause import Clause
from seqconform.spec.tensor import Array, Weights


class Trial(Caller):
    """One case of one clause."""

    def __init__(
        self,
        adapter: Adapter,
        clause: Clause,
        large: bool = False,
        hasty: bool = False,
        lenient: bool = False,
    ) -> None:
        super().__init__(adapter, clause, large)
        self.hasty = hasty  # as for `comparator.measure`
        self._lenient = lenient  # go on past wrong numbers, to any crash or NaN that they hide
        self.situations: set[str] = set()
        self.margins: list[Margin] = []
        self.built: tuple[Mapping[str, Any], Weights] | None = None  # the last model
        self.judged = False  # whether anything was required at all
        self.gave_zeros = False  # whether it was held to its own zeros, where the oracle has none
        self._nonzero = False  # whether anything was held to more than an all-zero expectation
        self.swamped = False  # whether some limit was as large as the values that it judged
        # For a hint, by the name of each comparison:
        self.errors: dict[str, float] = {}  # the largest, in a hasty trial
        self.held_to_equations: set[str] = set()  # those through `close`
        self.residual: Array | None = None  # actual less expected, in the last one that failed

    @property
    def decisive(self) -> bool:
        """Whether a wrong implementation could have failed this case."""
        return self._nonzero and not self.swamped

    def model(self, config: Mapping[str, Any], weights: Weights) -> Model:
        """The spec's model. That of `lm` takes neither argument."""
        operation = self.spec.operation(f"{self.spec.name}.model")
        self.built = config, weights
        arguments = (config, weights if self.loads_weights else {}) if operation.inputs else ()
        handle = self.call(operation, *arguments)
        return Model(self, operation, handle, config, weights, self._methods)

    @property
    def own_weights(self) -> Weights | None:
        """Those of --weights."""
        return self.adapter.user_model.weights if self.adapter.user_model else None

    def uses(self, tensor: str) -> bool:
        """Whether the readings that the adapter takes give a checkpoint's tensor any effect."""
        unused = (pattern for each in self.adapter.departures for pattern in each.unused)
        return not any(fnmatchcase(tensor, pattern) for pattern in unused)

    def close(self, what: str, actual: Array, oracle: Oracle, axes: str = "") -> None:
        """Require the oracle's result. `axes` names the axes for the report, as in "B H T V"."""
        self.held_to_equations.add(what)
        self.agree(what, actual, oracle.exact, oracle, axes)

    def agree(
        self,
        what: str,
        actual: Array,
        expected: Array,
        oracle: Oracle | comparator.Limited,
        axes: str = "",
        stated: float | None = None,
    ) -> None:
        """Require `expected`, within the limit of `oracle`: a result that rounds as these two do.

        `stated` is an absolute bound that the document gives. It replaces the limit in float32.
        """
        actual, expected = np.asarray(actual), np.asarray(expected)
        judged = comparator.measure(what, actual, expected, oracle, axes, stated, self.hasty)
        self.margins.append(judged.margin)
        if self.hasty:
            error = np.abs(np.subtract(actual, expected, dtype=float)).max(initial=0)
            self.errors[what] = max(error, self.errors.get(what, 0.0))
        if judged.violation:
            self.residual = np.subtract(actual, expected, dtype=float)
        if judged.violation and not (self._lenient and isinstance(judged.violation, Inexact)):
            raise judged.violation
        self.note_judged(expected.any())
        self.gave_zeros |= not expected.any() and bool(np.any(oracle.exact))
        self.swamped |= judged.swamped

    def same(self, what: str, actual: Array, expected: Array, axes: str = "") -> None:
        """Require the same bits."""
        comparator.require_same_bits(what, np.asarray(actual), np.asarray(expected), axes)
        self.note_judged(np.any(expected))

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise Violation(otherwise)
        self.note_judged(True)

    def note_judged(self, nonzero: object) -> None:
        """Something was required. `nonzero` says whether it was more than zeros."""
        self.judged = True
        self._nonzero |= bool(nonzero)

    def holds(self, requirement: Callable[[], object]) -> bool:
        """Whether a requirement is met. If it is not, it leaves no margin behind."""
        measured = len(self.margins)
        try:
            requirement()
        except Violation:
            del self.margins[measured:]
            return False
        return True

    def require_inputs_unchanged(self) -> None:
        """No call so far has written to an argument."""
        if self._changed_inputs is None:
            raise NotOffered("its replies do not say whether an input `changed`")
        self.require(self.calls and not self._changed_inputs, "; ".join(self._changed_inputs[:3]))

    def refuses(self, what: str, attempt: Callable[[], object], naming: str = "") -> None:
        """Require that the implementation raises, with `naming` somewhere in its message."""
        try:
            attempt()
        except Raised as error:
            said = str(error).partition(" raised ")[2]
            self.require(
                naming.lower() in said.lower(),
                f"the error for {what} does not name {naming}: {said}",
            )
        else:
            raise Violation(f"{what} was accepted")

    def saw(self, situation: str, happened: object = True) -> None:
        """Record a situation that the check `needs`."""
        if happened:
            self.situations.add(situation)
