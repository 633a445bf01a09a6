"""Keeps the cases of code that compiles for each shape to a dozen shapes.

A shape here is the values of the sizes that an adapter's COMPILES_FOR names. The dozen are chosen
from those that the operation's checks would draw, so they are valid and within SUPPORTS.
"""

import contextlib
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from hypothesis import strategies as st

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.shape_choice import ShapeChoice
from seqconform.conformance.adapters.supports import Shape
from seqconform.conformance.checks.check import Case, Cases, Check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core import scope
from seqconform.conformance.core.errors import NotOffered, OutOfRange
from seqconform.conformance.search.case import judging
from seqconform.conformance.search.search import drawing_for, some_cases

_SURVEYED = 8  # of each check's drawn cases
_TRIES = 3  # a check may fix a size that the nearest shape has otherwise


def confined(adapter: Adapter, check: Check, checks: Collection[Check]) -> Check:
    """With each case drawn again at the nearest of the dozen. `checks` are all of its spec's.

    A case that none of them suits keeps its own shape: that costs a compilation, but no coverage.
    """
    operations = adapter.compiles_for.keys() & adapter.specs.clauses[check.clause].operations
    if adapter.user_model or not any(adapter.compiles_for[each] for each in operations):
        return check
    for operation in operations - adapter.shapes.keys():
        adapter.shapes[operation] = ShapeChoice(_survey(adapter, operation, checks))

    @st.composite
    def at_a_chosen_shape(draw: st.DrawFn, cases: Cases) -> Case:
        case = draw(cases)
        operation, shape = _first_call(adapter, check, case)
        choice = adapter.shapes.get(operation)
        if not shape or not choice or shape in choice.shapes:
            return case
        for near in choice.nearest_first(shape, case.get("rung", ()))[:_TRIES]:
            only = {name: [value] for name, value in near}
            with scope.within(supported={**scope.current().supported, **only}):
                again = draw(cases)
            if _first_call(adapter, check, again)[1] in choice.shapes:
                return again
        return case

    return replace(
        check,
        cases=at_a_chosen_shape(check.cases),
        always=lambda: list(map(at_a_chosen_shape, check.always())),
    )


class _Reached(BaseException):
    pass


class _DryTrial(Trial):
    def ask(self, subject: str, action: str, **request: Any) -> NoReturn:
        raise _Reached


def _first_call(adapter: Adapter, check: Check, case: Case) -> tuple[str, Shape]:
    """The operation and the shape that a case begins with. Nothing is sent."""
    trial = _DryTrial(adapter, adapter.specs.clauses[check.clause])
    with judging(adapter, check.clause), contextlib.suppress(_Reached, NotOffered, OutOfRange):
        check.run(trial, case)
    return trial.sent_calls[0].signature.name if trial.sent_calls else "", trial.shape


def _survey(adapter: Adapter, operation: str, checks: Collection[Check]) -> Counter[Shape]:
    """The same for every seed, profile and choice of clauses, so compiled kernels can be kept."""
    found: Counter[Shape] = Counter()

    # Pair cases and the ways of use only borrow the sizes of other cases, so they get no say.
    def first_call(check: Check, case: Case) -> tuple[str, Shape]:
        return ("", ()) if case.get("rung", {}).get("pair") else _first_call(adapter, check, case)

    for check in (
        each for each in checks if each.clause not in adapter.specs.of(operation).generic
    ):
        if operation in adapter.specs.clauses[check.clause].operations:
            with drawing_for(adapter, check), scope.within(profile="standard"):
                calls = some_cases(check, _SURVEYED, partial(first_call, check))
            found.update(shape for called, shape in calls if called == operation)
    return found
