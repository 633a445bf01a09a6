"""What a generic check knows of the operation that it grades.

It borrows the cases of the clause that it builds on. Their entries are the spec's own affair, so
where they lack `inputs`, or a model's `config`, `weights` and `tokens`, those are taken from the
first call that the other clause's check would make.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from seqconform.conformance.checks.check import Case, Cases, Check, Property
from seqconform.conformance.checks.fixtures import Fixtures
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import seeds
from seqconform.conformance.common.model_equations import ModelEquations
from seqconform.conformance.common.part import Inputs, Part
from seqconform.conformance.core.errors import OutOfRange
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.operation import Operation, Signature


@dataclass(frozen=True)
class Subject:
    clause: str
    operation: Operation
    base: Check  # of the clause that this one builds on
    equations: Part | ModelEquations | None  # if the spec binds them to a name

    @property
    def cases(self) -> Cases:
        """The base's, each with a `seed`."""
        return _seeded(self.base.cases)

    def plain_size_case(self) -> Cases:
        """The base's first size case, which has its ladder's usual values, or else a drawn case."""
        first, *_ = *self.base.always(), self.base.cases
        return _seeded(first).map(lambda case: {n: x for n, x in case.items() if n != "rung"})

    def check(self, holds: Property, cases: Cases | None = None, **options: Any) -> Check:
        """`holds` may name the base's entries and fixtures, and those of `_fixtures`."""
        drawn = self.cases if cases is None else cases
        return Check(self.clause, drawn, holds, fixtures=self._all_fixtures, **options)

    def fixture(self, name: str, trial: Trial, case: Case) -> Any:
        """What a property would get under that name, for another of the base's cases."""
        known, makers = {"case": case, **case, "trial": trial}, self._all_fixtures
        if name in known:
            return known[name]
        return makers.makers[name](**makers.arguments(makers.makers[name], known))

    @property
    def _all_fixtures(self) -> Fixtures:
        return Fixtures({**self._fixtures(), **self.base.fixtures.makers})

    def _fixtures(self) -> dict[str, Any]:
        def first_call(trial: Trial, case: Case) -> Inputs:
            listener = _Listener(trial.adapter, trial.adapter.specs.clauses[self.base.clause])
            with contextlib.suppress(_Heard):
                self.base.run(listener, case)
                raise OutOfRange("the case leads to no call")
            return listener.heard

        if not self.operation.methods:
            return {"inputs": first_call}
        return {
            "first_call": first_call,
            "config": lambda first_call: first_call["config"],
            "weights": lambda first_call: first_call["weights"],
            "tokens": lambda first_call: first_call["tokens"],
            "model": lambda trial, config, weights: trial.model(config, weights),
        }


@st.composite
def _seeded(draw: st.DrawFn, cases: Cases) -> Case:
    case = draw(cases)
    return case if "seed" in case else case | {"seed": draw(seeds)}


class _Heard(BaseException):
    """Leaves a check, which may catch an `Exception`."""


class _Listener(Trial):
    """Follows a check up to its first call of a kernel, or of a model's method on some rows."""

    heard: Inputs

    def send(
        self,
        action: str,
        owner: Handle | None,
        signature: Signature,
        known_sizes: Mapping[str, int],
        **request: Any,
    ) -> Any:
        if signature == self.operation and not self.operation.methods:
            names = (value.name for value in signature.inputs)
            self.heard = dict(zip(names, request["arguments"], strict=True))
            raise _Heard
        if owner and self.built and signature.inputs and signature.inputs[0].shape:
            config, weights = self.built
            self.heard = {"config": config, "weights": weights, "tokens": request["arguments"][0]}
            raise _Heard
        return super().send(action, owner, signature, known_sizes, **request)
