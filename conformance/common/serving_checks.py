"""The serving clauses of a model that has equations: they judge each request's logits."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from seqconform.conformance.checkpoints.user_model import UserModel
from seqconform.conformance.checks.caller import Scored
from seqconform.conformance.checks.check import Always, Cases, Checks, Property, check_each
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import normal
from seqconform.conformance.common.model_equations import Config, ModelEquations
from seqconform.conformance.common.server import Request, Server
from seqconform.conformance.common.sessions import TOURS, Load, Session, toured, walked
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.numerics.precision import stored
from seqconform.spec.tensor import Array, Weights, parameters

_METHODS = {"select": "select", "padded": "extend_padded", "updates": "trainable"}  # by clause
_NUDGE = 0.1  # an update moves each weight by about this share of it
_SHOWN_CALLS = 5


class ServerWithEquations(Server):
    BEGINNINGS = (*Server.BEGINNINGS, "update")

    def __init__(
        self, trial: Trial, equations: ModelEquations, config: Config, weights: Weights, seed: int
    ) -> None:
        super().__init__(trial, trial.model(config, weights), equations.vocabulary(config), seed)
        self._equations, self._config, self._weights = equations, config, weights

    def play(self, session: Session) -> None:
        needed = _METHODS.get(self._trial.clause.id.rpartition(".")[2])
        if needed and not self._model.has(needed):
            raise NotOffered(f"the model has no method {needed}")
        if any(call[0] in ("fork", "select") for call in session):
            batch = next(n for n in itertools.count(1) if self._trial.supports("B", n))
            tokens = self._vocabulary.words(self._rng, batch, 2)
            self._in_place = _updates_in_place(self._model, tokens, needed)
        super().play(session)

    def update(self, _number: int, share: float) -> None:
        for number in list(self._open):
            self.close(number)
        layout = self._model.layout
        names = self._rng.permutation(list(parameters(layout))).tolist()
        moved = {
            name: (old := self._weights[name]) * (1 + normal(self._rng, old.shape, _NUDGE))
            for name in names[: round(share * len(names))]
        }
        moved |= {
            name: moved[each.tied_to] for name, each in layout.items() if each.tied_to in moved
        }
        self._weights = {**self._weights, **stored(moved)}
        self._model.update(self._weights, kept=layout.keys() - moved.keys())

    def _judge(self, request: Request) -> None:
        story = ", ".join([each for each in request.story if each != "close"][-_SHOWN_CALLS:])
        even = len({len(row.tokens) for row in request.rows}) == 1
        for index, rows in enumerate([request.rows] if even else [[row] for row in request.rows]):
            if rows[0].tokens:
                tokens = np.array([row.tokens for row in rows])
                where = f"request {request.number}"
                where = where if even else f"row {index} of {where}"
                self._trial.scored = Scored(self._config, self._weights, tokens)
                judge = self._equations.judge(
                    self._config, self._weights, tokens, rows[0].prefilled
                )
                logits = np.array([row.logits for row in rows])
                judge(self._trial, f"in {where} ({story}), a logit", logits)


def _updates_in_place(model: Model, tokens: Array, optional: str | None) -> bool:
    """Whether some method returns the state that it was given."""
    states = [model.init_state(len(tokens))]
    states.append(model.step(tokens[:, :1], states[-1])[1])
    if model.has("extend"):
        states.append(model.extend(tokens, states[-1])[1])
    if optional == "extend_padded":
        states.append(model.call(optional, tokens, np.full(tokens.shape, True), states[-1])[1])
    if optional in ("select", "extend_padded") and model.has("select"):
        states.append(model.call("select", states[-1], np.arange(len(tokens))))
    return len(set(states)) < len(states)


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

    return check_each(
        {clause: walked(walks, name, tours[0][1], turns) for clause, name in names.items()},
        examples=examples,
        simplest=False,
        always={clause: always(name) for clause, name in names.items()},
        user_cases={clause: own(name) for clause, name in names.items()},
    )
