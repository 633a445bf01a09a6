"""What a check uses to call the implementation and to judge its answers."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checkpoints import user_model
from seqconform.conformance.checks.caller import Caller
from seqconform.conformance.checks.model import Model, Scored
from seqconform.conformance.core.errors import (
    NotOffered,
    Raised,
    Violation,
)
from seqconform.conformance.core.results import Margin
from seqconform.conformance.numerics import comparator
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.spec.architecture import all_operations
from seqconform.spec.clause import Clause
from seqconform.spec.tensor import Array, Weights


class Trial(Caller):
    """One case of one clause."""

    def __init__(self, adapter: Adapter, clause: Clause) -> None:
        super().__init__(adapter, clause)
        self.situations: set[str] = set()
        self.margins: list[Margin] = []
        self.built: tuple[Mapping[str, Any], Weights] | None = None  # the last model
        self.scored: Scored | None = None  # the last rows that a model began from their start
        self._judged = False  # whether anything was held to more than an all-zero expectation
        self._swamped = False  # whether some limit was as large as the values that it judged

    @property
    def decisive(self) -> bool:
        """Whether a wrong implementation could have failed this case."""
        return self._judged and not self._swamped

    def model(self, config: Mapping[str, Any], weights: Weights) -> Model:
        operation = all_operations()[f"{self.clause.spec}.model"]
        self.built = config, weights
        handle = self.call(operation, config, weights if self.loads_weights else {})
        return Model(self, operation, handle, config, weights, self._methods)

    @property
    def own_weights(self) -> Weights | None:
        """Those of --weights."""
        plan = self.adapter.plan
        return user_model.of(plan).weights if plan.own else None

    def uses(self, tensor: str) -> bool:
        """Whether the readings that the adapter takes give a checkpoint's tensor any effect."""
        unused = (pattern for each in self.adapter.departures for pattern in each.unused)
        return not any(fnmatchcase(tensor, pattern) for pattern in unused)

    def close(self, what: str, actual: Array, oracle: Oracle, axes: str = "") -> None:
        """Require the oracle's result. `axes` names the axes for the report, as in "B H T V"."""
        self.agree(what, actual, oracle.exact, oracle, axes)

    def agree(
        self,
        what: str,
        actual: Array,
        expected: Array,
        oracle: Oracle,
        axes: str = "",
        stated: float | None = None,
    ) -> None:
        """Require `expected`, within the limit of `oracle`: a result that rounds as these two do.

        `stated` is an absolute bound that the document gives. It replaces the limit in float32.
        """
        actual, expected = np.asarray(actual), np.asarray(expected)
        judged = comparator.measure(what, actual, expected, oracle, axes, stated)
        self.margins.append(judged.margin)
        if judged.violation:
            raise judged.violation
        self._judged |= bool(expected.any())
        self._swamped |= judged.swamped

    def same(self, what: str, actual: Array, expected: Array, axes: str = "") -> None:
        """Require the same bits."""
        comparator.require_same_bits(what, np.asarray(actual), np.asarray(expected), axes)
        self._judged |= bool(np.any(expected))

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise Violation(otherwise)
        self._judged = True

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
