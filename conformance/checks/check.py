"""Ties a property to its clause."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from hypothesis import strategies as st

from seqconform.conformance.checkpoints.user_model import UserModel
from seqconform.conformance.checks.fixtures import NO_FIXTURES, Fixtures
from seqconform.conformance.checks.trial import Trial

Case: TypeAlias = dict[str, Any]
"""Named plain data: arrays, JSON values, and dicts and lists of them."""

Cases: TypeAlias = st.SearchStrategy[Case]
Property: TypeAlias = Callable[..., None]
Always: TypeAlias = Callable[[], Sequence[Cases]]
"""Strategies that each give one case on every seed. They may depend on the `scope`."""


@dataclass(frozen=True)
class Explanation:
    """What a check has to say of its own failing case."""

    inputs: Mapping[str, str]  # in place of the case's entries
    notes: tuple[str, ...] = ()
    script: str = ""


@dataclass(frozen=True)
class Check:
    clause: str
    cases: Cases
    holds: Property
    examples: int = 24  # how many cases the standard profile draws
    needs: Collection[str] = ()  # it draws on until the property has passed each to `trial.saw`
    hopes: Collection[str] = ()  # as `needs`, but one that does not come up only limits the pass
    simplest: bool = True  # whether to run the simplest case too, which is the same for every seed
    float32_only: bool = False  # for a property that coarser rounding would itself break
    always: Always = tuple  # these follow the drawn cases, in order
    user_cases: Callable[[UserModel], Sequence[Cases]] | None = None  # its cases under --weights
    fixtures: Fixtures = NO_FIXTURES
    uses_equations: bool = True  # if not, no other equations can explain a failure
    spare: bool = False  # whether the spec may lack its clause
    tried_if_unsupported: bool = False  # to tell a clear refusal from wrong numbers in silence
    # In place of hypothesis: `shrink(case, fails)` offers ever smaller cases to `fails`.
    shrink: Callable[[Case, Callable[[Case], bool]], None] | None = None
    # In place of the usual diagnosis. It returns None if the case does not fail again.
    explain: Callable[[Trial, Case], Explanation | None] | None = None

    def run(self, trial: Trial, case: Case) -> None:
        """Pass the entries and fixtures that the property names. Others only describe the case."""
        arguments = self.fixtures.arguments(self.holds, {"case": case, **case, "trial": trial})
        arguments.pop("trial", None)  # it comes first, under any name
        self.holds(trial, **arguments)

    def wrapped(self, holds: Callable[[Trial, Case], None]) -> "Check":
        """With another property, which gets each case whole. That changes no draw."""

        def wrap(cases: Cases) -> Cases:
            return cases.map(lambda case: {"case": case})

        def always() -> list[Cases]:
            return list(map(wrap, self.always()))

        return replace(self, cases=wrap(self.cases), holds=holds, always=always)


class Checks(tuple[Check, ...]):
    """What a module of checks binds to a name, for `collect` to find."""


def check(clause: str, cases: Cases, **options: Any) -> Callable[[Property], Checks]:
    """Make `property(trial, **case)` the check of `clause`. The options are `Check`'s fields."""
    return check_each({clause: cases}, **options)


def check_each(cases: Mapping[str, Cases], **options: Any) -> Callable[[Property], Checks]:
    """Like `check`, for one property that serves several clauses, each with its own cases.

    An option that is a dict gives its value by clause.
    """

    def options_of(clause: str) -> dict[str, Any]:
        by_clause = {name: each for name, each in options.items() if isinstance(each, dict)}
        shared = {name: each for name, each in options.items() if name not in by_clause}
        return shared | {name: each[clause] for name, each in by_clause.items() if clause in each}

    for clause, given in cases.items():
        if not isinstance(given, st.SearchStrategy):
            raise TypeError(f"the cases of {clause} are not a strategy; call what makes them")
    return lambda holds: Checks(Check(n, cases[n], holds, **options_of(n)) for n in cases)
