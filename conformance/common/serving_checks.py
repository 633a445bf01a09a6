"""The checks of the serving clauses of a model that has equations."""

from collections.abc import Callable, Sequence

from seqconform.conformance.checkpoints.user_model import UserModel
from seqconform.conformance.checks.check import Always, Cases, Checks, Property, check_each
from seqconform.conformance.common.model_equations import ModelEquations
from seqconform.conformance.common.sessions import Load
from seqconform.conformance.common.tours import TOURS, toured, walked


def check_serving(
    spec: str,
    equations: ModelEquations,
    walks: Cases,
    tours: Sequence[tuple[Cases, Load]],
    examples: int,
    turns: int,
) -> Callable[[Property], Checks]:
    """Make `property(trial, **case)` the check of each of the spec's serving clauses.

    Each has `examples` random walks of `turns` on models of `walks`,
    and its tour on each of `tours`.
    """
    names = {f"{spec}.serving.{name}": name for name in TOURS}

    def always(name: str) -> Always:
        return lambda: [toured(cases, name, load) for cases, load in tours]

    def own(name: str) -> Callable[[UserModel], list[Cases]]:
        def few(cases: Cases) -> Cases:
            if name == "long-decode":
                return toured(cases, name, Load())
            return walked(cases, name, tours[0][1], turns=4)

        return lambda model: list(map(few, equations.user_batch(2)(model)))

    def drawn(name: str) -> Cases:
        """How a model is called is nearly all in that clause's tour."""
        cases, most = (tours[0][0], 0) if name == "callers" else (walks, turns)
        return walked(cases, name, tours[0][1], most)

    return check_each(
        {clause: drawn(name) for clause, name in names.items()},
        examples={clause: 1 if name == "callers" else examples for clause, name in names.items()},
        simplest=False,
        always={clause: always(name) for clause, name in names.items()},
        user_cases={clause: own(name) for clause, name in names.items()},
    )
