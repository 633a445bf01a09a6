"""Ties a property to its clause and makes a pytest test of it."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pytest
from hypothesis import strategies as st

from conformance.harness.own_model import OwnModel
from conformance.harness.trial import Trial

Case: TypeAlias = dict[str, Any]
"""Named plain data: arrays, JSON values, and dicts and lists of them."""

Cases: TypeAlias = st.SearchStrategy[Case]
Property: TypeAlias = Callable[..., None]
Always: TypeAlias = Callable[[], Sequence[Cases]]
"""Strategies that each give one case on every seed. They may depend on the `scope`."""


@dataclass(frozen=True)
class Check:
    clause: str
    cases: Cases
    holds: Property
    examples: int  # how many cases the standard profile draws
    needs: Collection[str] = ()  # it draws on until the property has passed each to `trial.saw`
    simplest: bool = True  # whether to run the simplest case too, which is the same for every seed
    float32_only: bool = False  # for a property that coarser rounding would itself break
    always: Always = tuple  # these follow the drawn cases, in order
    own: Callable[[OwnModel], Sequence[Cases]] | None = None  # all of its cases under --weights

    def run(self, trial: Trial, case: Case) -> None:
        """Pass the entries that the property names. The others only describe the case."""
        wanted = inspect.signature(self.holds).parameters
        self.holds(trial, **{name: value for name, value in case.items() if name in wanted})


def check(clause: str, cases: Cases, **options: Any) -> Callable[[Property], Property]:
    """Make `property(trial, **case)` the check of `clause`. The options are `Check`'s fields."""
    return check_each({clause: cases}, **options)


def check_each(cases: Mapping[str, Cases], **options: Any) -> Callable[[Property], Property]:
    """Like `check`, for one property that serves several clauses, each with its own cases.

    An option that is a dict gives its value by clause.
    """

    def options_of(clause: str) -> dict[str, Any]:
        by_clause = {name: each for name, each in options.items() if isinstance(each, dict)}
        shared = {name: each for name, each in options.items() if name not in by_clause}
        return shared | {name: each[clause] for name, each in by_clause.items() if clause in each}

    def make_test(holds: Property) -> Property:
        checks = [Check(clause, cases[clause], holds, **options_of(clause)) for clause in cases]

        def test(grade: Callable[[Check], None], check: Check) -> None:
            grade(check)

        test.__dict__["checks"] = checks
        return pytest.mark.parametrize("check", checks, ids=list(cases))(test)

    return make_test


@functools.cache
def checks_of(spec: str) -> dict[str, Check]:
    """By clause, those of every test in `conformance/<spec>/test_*.py`."""
    package = importlib.import_module(f"conformance.{spec}")
    found: dict[str, Check] = {}
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        for name, test in vars(importlib.import_module(module.name)).items():
            for each in test.checks if name.startswith("test_") else ():
                assert each.clause not in found, f"{each.clause} has two checks"
                found[each.clause] = each
    return found
