"""Finds an operation's vectors by running its checks on the equations themselves.

A case can be a vector if its check holds a whole result of one call to what that call's inputs
alone decide. A clause that compares calls, or needs gradients or a live model, has none.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.checks.caller import Scored, SentCall
from seqconform.conformance.checks.check import Case, Check
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.model_equations import ModelEquations
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Dtype
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.conformance.search.search import search
from seqconform.conformance.suites.catalog import Catalog
from seqconform.conformance.suites.results import skipped
from seqconform.conformance.suites.suite import Suite
from seqconform.conformance.worker.wire import Handle, leaves
from seqconform.spec.clause import DOCUMENTS_OWN, Clause
from seqconform.spec.operation import Operation
from seqconform.spec.tensor import Array, Weights

_FRUITLESS_CASES = 5  # a clause that has no vector by then has none
_MOST_TOKENS = 1_100  # of a model's case: its user steps through them all


class Candidate(NamedTuple):
    clause: str
    call: SentCall | Scored
    results: tuple[str, ...]  # those that the clause judges
    values: int  # in its inputs and results


class _Fruitless(BaseException):
    """Leaves a search, which would treat an `Exception` as the check's failure."""


def _values_in(tree: Any) -> int:
    return sum(leaf.size for leaf in leaves(tree) if isinstance(leaf, np.ndarray))


def equations_as_adapter(catalog: Catalog, plan: Plan, declarations: dict[str, Any]) -> Adapter:
    """It offers the operation `plan.target`, with placeholders for a model's logits."""
    operation = catalog.operations[plan.target]
    equations = catalog.suite(plan.target).equations[plan.target]

    class Equations(InProcess):
        def __init__(self, plan: Plan) -> None:
            self._vocabularies: list[int] = []  # by the handle of each model
            self._results: list[Any] = []

        def exchange(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
            if request["action"] == "load":
                offer = {"operations": [operation.name], "features": ["repeat"]}
                return {"framework": "equations", **offer, **declarations}
            if request["action"] == "keep":
                return {}
            if request["action"] == "call":
                self._results = self._call(request["owner"], request["name"], request["arguments"])
            reply = {"results": list(self._results)}
            if request.get("methods"):
                reply["methods"] = [each.name for each in operation.methods if not each.optional]
            return reply

        def _call(self, owner: Handle | None, name: str, arguments: list[Any]) -> list[Any]:
            if not isinstance(equations, ModelEquations):
                inputs = dict(zip((each.name for each in operation.inputs), arguments, strict=True))
                if equations.is_random(inputs):
                    raise NotOffered
                return leaves(equations.oracle(inputs).exact)
            if owner is None:
                self._vocabularies.append(arguments[0]["vocab"])
                return [Handle(len(self._vocabularies) - 1)]
            if name != "forward" or _values_in(arguments) > _MOST_TOKENS:
                raise NotOffered
            return [np.zeros((*arguments[0].shape, self._vocabularies[owner.number]), np.float32)]

        def close(self) -> None:
            """It holds nothing."""

    return Adapter(plan, Equations, catalog)


class _Recorder(Trial):
    """Notes the results that the check holds to the equations before it makes a second call."""

    def __init__(self, adapter: Adapter, clause: Clause, most_values: int) -> None:
        super().__init__(adapter, clause)
        self._most_values = most_values
        self.candidate: Candidate | None = None

    def model(self, config: Mapping[str, Any], weights: Weights) -> Model:
        """The weights are not sent, since rounding them is most of a case's cost."""
        if _values_in(weights) > self._most_values:
            raise NotOffered
        return dataclasses.replace(super().model(config, {}), weights=weights)

    def call(self, operation: Operation, *arguments: Any, **how: Any) -> Any:
        if _values_in(arguments) > self._most_values:
            raise NotOffered
        return super().call(operation, *arguments, **how)

    def close(self, what: str, actual: Array, oracle: Oracle, axes: str = "") -> None:
        if self.scored and self.calls == 2 and self._named(actual):  # built, and run forward
            values = _values_in([self.scored.weights, self.scored.tokens, actual, actual])
            self.candidate = Candidate(self.clause.id, self.scored, ("logits",), values)
        if self.operation.methods:
            raise NotOffered  # its logits are placeholders
        self._note(actual)

    def agree(self, what: str, actual: Array, *others: Any, **options: Any) -> None:
        if self.operation.methods:
            raise NotOffered
        self._note(actual)

    def same(self, what: str, actual: Array, expected: Array, axes: str = "") -> None:
        if np.asarray(actual).dtype.kind != "f":  # floats would have to have these very bits
            self.agree(what, actual)

    def _named(self, actual: Array) -> dict[str, Array]:
        """The last call's result that this is, whole."""
        pairs = zip(self.sent_calls[-1].signature.outputs, self.last_results, strict=True)
        return {
            value.name: result
            for value, result in pairs
            if result.shape == np.shape(actual) and np.may_share_memory(result, actual)
        }

    def _note(self, actual: Array) -> None:
        if self.calls != 1:
            raise NotOffered
        if named := self._named(actual):
            sent = self.sent_calls[0]
            known = self.candidate or Candidate(
                self.clause.id, sent, (), _values_in(sent.arguments)
            )
            results, values = (*known.results, *named), known.values + _values_in(named)
            self.candidate = known._replace(results=results, values=values)


def _of_check(adapter: Adapter, check: Check, dtype: Dtype, most_values: int) -> list[Candidate]:
    found: list[Candidate] = []
    tried = 0

    def record(trial: Trial, case: Case) -> None:
        nonlocal tried
        recorder = _Recorder(adapter, trial.clause, most_values)
        with contextlib.suppress(Exception):  # whatever else the check needs is not to be had
            check.run(recorder, case)
        if recorder.candidate and recorder.candidate.values <= most_values:
            found.append(recorder.candidate)
        tried += 1
        if tried >= _FRUITLESS_CASES and not found:
            raise _Fruitless
        trial.require(True, "")

    with contextlib.suppress(_Fruitless):
        search(adapter, dataclasses.replace(check.wrapped(record), needs=()), 0, dtype)
    return found


def candidates(
    adapter: Adapter, suite: Suite, dtype: Dtype, most_values: int
) -> Iterator[Candidate]:
    """Drawn for `dtype`, in the order of the clauses. None has more values than that."""
    clauses = [each for each in suite.spec.clauses if not skipped(adapter, suite, each)]
    ours = {each.reading: each.id for each in clauses if each.basis == "reading"}
    for clause in clauses:
        # Such a clause allows several results. A vector has ours, so it speaks for the reading.
        undeclared = clause.reading and clause.reading not in adapter.implementation.readings
        open_point = undeclared and clause.basis in DOCUMENTS_OWN
        if label := ours.get(clause.reading) if open_point else clause.id:
            found = _of_check(adapter, suite.checks[clause.id], dtype, most_values)
            yield from (each._replace(clause=label) for each in found)
