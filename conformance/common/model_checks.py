"""How the checks of a built-in model are declared, and the properties that the models share.

An architecture's `fixtures` turn its cases into the arguments that these name: `config`, `weights`,
`others` (tokens that differ from the case's), `agree` and `retry`. `model` is built from them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from seqconform.conformance.checks.check import Cases, Checks, Property, check
from seqconform.conformance.checks.fixtures import Fixtures
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common import language_model
from seqconform.conformance.common.gradients import Backward
from seqconform.conformance.common.language_model import Agree
from seqconform.conformance.common.model_equations import Config, ModelEquations
from seqconform.conformance.common.server_with_equations import ServerWithEquations
from seqconform.conformance.common.serving_checks import check_serving
from seqconform.conformance.common.sessions import Load, Session
from seqconform.conformance.common.sizes import Sizes
from seqconform.spec.tensor import Array, Weights

Retry: TypeAlias = Callable[..., None]
"""`retry(compare, *tokens)` runs `compare(*tokens)`, which holds a model's logits to its own.

Where a right model can differ from itself by chance, a difference is tried again on other tokens.
"""


def _model(trial: Trial, config: Config, weights: Weights) -> Model:
    return trial.model(config, weights)


@dataclass(frozen=True)
class ModelChecks:
    """`check`, for the clauses about one architecture's model."""

    equations: ModelEquations
    makers: Mapping[str, Callable[..., Any]]  # of its fixtures
    defaults: Mapping[str, Any] = field(default_factory=dict)  # options of `check`

    @property
    def fixtures(self) -> Fixtures:
        return Fixtures({"model": _model, **self.makers})

    def using(self, **makers: Callable[..., Any]) -> "ModelChecks":
        """The same, with these fixtures in place of the architecture's."""
        return replace(self, makers={**self.makers, **makers})

    def __call__(
        self, clause: str, cases: Cases, *, user_rows: int = 0, user_batch: int = 0, **options: Any
    ) -> Callable[[Property], Checks]:
        """With `user_rows` or `user_batch`, a length, the clause is graded under --weights too."""
        if user_rows:
            options["user_cases"] = self.equations.user_rows(user_rows)
        if user_batch:
            options["user_cases"] = self.equations.user_batch(user_batch)
        return check(clause, cases, fixtures=self.fixtures, **{**self.defaults, **options})

    def serving(
        self, spec: str, walks: Cases, scenarios: Sequence[tuple[Cases, Load]], **counts: int
    ) -> Checks:
        """The checks of all the `serving` clauses. The arguments are those of `check_serving`."""

        @check_serving(spec, self.equations, walks, scenarios, **counts)
        def serves(
            trial: Trial, config: Config, weights: Weights, seed: int, session: Session
        ) -> None:
            ServerWithEquations(trial, self.equations, config, weights, seed).play(session)

        return Checks(replace(each, fixtures=self.fixtures) for each in serves)


def backward_of(model: Model, tokens: Array) -> Backward:
    return lambda cotangents, layout: model.gradients(
        "forward", tokens, cotangents=cotangents, layout=layout
    )


def on_every_route(equations: ModelEquations) -> Property:
    """The property that `forward` and decoding give the logits of `equations`."""

    def holds(
        trial: Trial, config: Config, weights: Weights, tokens: Array, rung: Sizes | None = None
    ) -> None:
        language_model.require_every_route(trial, equations, config, weights, tokens, rung or {})

    return holds


def steps_match_forward(
    trial: Trial, model: Model, tokens: Array, agree: Agree, retry: Retry
) -> None:
    def compare(rows: Array) -> None:
        agree("against `forward`, a stepped logit", model.steps(rows)[0], model.forward(rows))

    retry(compare, tokens)


def split_matches_forward(
    trial: Trial, model: Model, tokens: Array, pieces: list[int], agree: Agree, retry: Retry
) -> None:
    def compare(rows: Array) -> None:
        what = f"against `forward`, a logit from calls of {pieces} tokens"
        agree(what, language_model.in_pieces(model, rows, pieces), model.forward(rows))

    retry(compare, tokens)


def requests_are_independent(
    trial: Trial,
    model: Model,
    tokens: Array,
    others: Array,
    agree: Agree,
    retry: Retry,
    own_arrays: bool = False,
) -> None:
    require = language_model.require_independent_requests
    retry(partial(require, trial, model, agree=agree, own_arrays=own_arrays), tokens, others)


def state_is_reusable(
    trial: Trial, model: Model, tokens: Array, others: Array, agree: Agree, retry: Retry
) -> None:
    retry(partial(language_model.require_reusable_state, model, agree=agree), tokens, others)
