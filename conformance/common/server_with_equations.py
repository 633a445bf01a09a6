"""Plays a session on a model that is built from weights, and judges each request's logits."""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from seqconform.conformance.checks.caller import Scored
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import normal
from seqconform.conformance.common.language_model import AXES
from seqconform.conformance.common.manners import FAILING_ALLOCATIONS, unjudged
from seqconform.conformance.common.model_equations import Config, Judge, ModelEquations
from seqconform.conformance.common.server import Request, Row, Server
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.core.errors import Declined, NotOffered, Raised
from seqconform.conformance.core.plan import reason_in
from seqconform.conformance.numerics.precision import stored
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.tensor import Array, Weights, parameters

_METHODS = {"select": "select", "padded": "extend_padded", "updates": "trainable"}  # by clause
_CLAUSES = {"padded": "padded", "reorder": "select", "selections": "select"}  # by call
_NUDGE = 0.1  # an update moves each weight by about this share of it
_SHOWN_CALLS = 5
_SELECTED = -1  # the number of the request that `selections` makes again and again
_NEXT_WORDS = 4
_FEW_TOKENS, _KEPT_JUDGES = 64, 32  # short rows come again, and their oracles are the dear part


class ServerWithEquations(Server):
    BEGINNINGS = (*Server.BEGINNINGS, "update", "twin", "reload")

    def __init__(
        self, trial: Trial, equations: ModelEquations, config: Config, weights: Weights, seed: int
    ) -> None:
        super().__init__(trial, trial.model(config, weights), equations.vocabulary(config), seed)
        self._equations, self._config = equations, config
        self._originals: list[Handle] = []  # of the states that were copied
        self._judges: dict[object, tuple[Weights, Judge]] = {}  # the weights keep their id so

    def play(self, session: Session) -> None:
        needed = _METHODS.get(self._trial.clause.id.rpartition(".")[2])
        if needed and not self._model.has(needed):
            raise NotOffered(f"the model has no method {needed}")
        session = [call for call in session if not self._is_declared(_CLAUSES.get(call[0]))]
        calls = {call[0] for call in session}
        if calls & {"fork", "select", "selections", "interrupted"}:
            batch = next(n for n in itertools.count(1) if self._trial.supports("B", n))
            tokens = self._vocabulary.words(self._rng, batch, 2)
            self._in_place = _updates_in_place(self._model, tokens, calls)
        super().play(session)

    def update(self, _number: int, share: float) -> None:
        for number in list(self._open):
            self.close(number)
        moved = self._moved(share)
        self._model = replace(self._model, weights={**self._model.weights, **moved})
        self._model.update(self._model.weights, kept=self._model.layout.keys() - moved.keys())

    def twin(self, _number: int) -> None:
        """New requests go to another model, of the same config and with other weights."""
        weights = self._model.weights  # a constant tensor may be what switches a part off
        moved = {name: new for name, new in self._moved(1).items() if np.ptp(weights[name])}
        self._model = self._trial.model(self._config, {**weights, **moved})

    def reload(self, _number: int, pickled: bool) -> None:
        """New requests go to a copy of the model, if one can be made."""
        if made := self._copy(self._model, None, pickled):
            self._model = replace(self._model, handle=made)

    def copied(self, number: int, pickled: bool) -> None:
        """It goes on from a copy of its state. The original may own a slot, so it stays alive."""
        request = self._open[number]
        if made := self._copy(request.model, request.state, pickled):
            self._originals.append(request.state)
            request.state = made

    def kept(self, number: int, count: int) -> None:
        """Steps, whose logits the caller reads only after the last."""
        request, start = self._open[number], len(self._open[number].rows[0].logits)
        self.steps(number, count)
        stepped = np.array([row.logits[start:] for row in request.rows])
        for call in range(stepped.shape[1]):
            then = stepped[:, call, None]
            if np.isfinite(then).all() and (now := self._trial.reread(call)):
                what = f"{stepped.shape[1] - call - 1} steps after `step` returned it, a logit"
                self._trial.same(what, now[0], then, AXES)

    def interrupted(self, number: int, count: int) -> None:
        """Calls that fail, for a bad id or for want of memory. Each is then made again."""
        request, adapter = self._open[number], self._trial.adapter
        method = "extend" if count > 1 and self._model.has("extend") else "step"
        count = count if method == "extend" else 1
        spoils_state = self._in_place or self._is_declared("prefixes")
        # On a GPU a bad id ends all further work.
        attempts = (*([0] if adapter.plan.device == "cpu" else []), *FAILING_ALLOCATIONS)
        for at in attempts if "interrupted" in adapter.manners else ():
            tokens = np.array([self._next_tokens(number, row, count) for row in request.rows])
            request.rows = list(map(_about_to_get, request.rows, tokens.tolist()))
            tokens[-1, -1] = tokens[-1, -1] if at else self._vocabulary.size
            state = request.model.init_state(len(tokens)) if spoils_state else request.state
            calls = self._trial.calls
            with unjudged(self._trial), self._trial.calling("interrupted" if at else None, at=at):
                request.model.call(method, tokens, state)
            if at and self._trial.calls > calls:
                return  # it makes fewer allocations
            self._feed(number, method, count)

    def selections(self, number: int, patterns: Sequence[Sequence[int]]) -> None:
        """Each choice of a request's rows, and a step. Few next tokens make for few oracles."""
        source, words = self._open[number], self._vocabulary.words(self._rng, _NEXT_WORDS).tolist()
        for pattern in (each for each in patterns if self._trial.supports("B", len(each))):
            self.select(_SELECTED, number, [row % len(source.rows) for row in pattern])
            if request := self._open.get(_SELECTED):
                upcoming = ([word] for word in itertools.cycle(words))
                request.rows = list(map(_about_to_get, request.rows, upcoming))
                self.steps(_SELECTED, 1)
                del self._open[_SELECTED]
                self._drop_the_rest()
                chosen = f"select {list(pattern)} on request {number} ({source.told(3)})"
                for index, row in enumerate(request.rows):
                    self._require(request, [row], f"in row {index} after {chosen}")

    def _is_declared(self, name: str | None) -> bool:
        """Whether another serving clause, of this name, is declared not to hold."""
        adapter, clause = self._trial.adapter, f"{self._trial.spec.name}.serving.{name}"
        plan, unsupported = adapter.plan, adapter.implementation.unsupported
        tables = (unsupported, plan.known_failures, plan.known_errors)
        is_other = name is not None and clause != self._trial.clause.id
        return is_other and any(reason_in(each, clause) for each in tables)

    def _moved(self, share: float) -> Weights:
        layout, weights = self._model.layout, self._model.weights
        names = self._rng.permutation(list(parameters(layout))).tolist()
        moved = {
            name: weights[name] * (1 + normal(self._rng, weights[name].shape, _NUDGE))
            for name in names[: round(share * len(names))]
        }
        tied = {name: moved[x.tied_to] for name, x in layout.items() if x.tied_to in moved}
        return stored(moved | tied)

    def _copy(self, model: Model, state: Handle | None, pickled: bool) -> Handle | None:
        with contextlib.suppress(Declined, Raised):
            if "copy" in self._trial.adapter.features:
                return model.copy(state, pickled)
        return None

    def _in_use(self) -> list[Handle]:
        return [*super()._in_use(), *self._originals]

    def _judge(self, request: Request) -> None:
        even = len({len(row.tokens) for row in request.rows}) == 1
        where = f"request {request.number} ({request.told(_SHOWN_CALLS)})"
        for index, rows in enumerate([request.rows] if even else [[row] for row in request.rows]):
            self._require(request, rows, f"in {where}" if even else f"in row {index} of {where}")

    def _require(self, request: Request, rows: Sequence[Row], where: str) -> None:
        if not rows[0].tokens:
            return
        tokens, weights = np.array([row.tokens for row in rows]), request.model.weights
        self._trial.scored = Scored(self._config, weights, tokens)
        key = id(weights), tuple(row.tokens for row in rows), rows[0].prefilled
        known = self._judges.get(key)
        judge = known[1] if known else self._equations.judge(self._config, weights, tokens, key[2])
        if tokens.size <= _FEW_TOKENS:
            self._judges = dict([*self._judges.items(), (key, (weights, judge))][-_KEPT_JUDGES:])
        judge(self._trial, f"{where}, a logit", np.array([row.logits for row in rows]))


def _about_to_get(row: Row, tokens: Sequence[int]) -> Row:
    return replace(row, upcoming=(*row.tokens, *tokens))


def _updates_in_place(model: Model, tokens: Array, calls: Collection[str]) -> bool:
    """Whether some method that the session's `calls` need returns the state that it was given."""
    states = [model.init_state(len(tokens))]
    states.append(model.step(tokens[:, :1], states[-1])[1])
    if model.has("extend"):
        states.append(model.extend(tokens, states[-1])[1])
    if "padded" in calls and model.has("extend_padded"):
        mask = np.full(tokens.shape, True)
        states.append(model.call("extend_padded", tokens, mask, states[-1])[1])
    if {"select", "selections"} & {*calls} and model.has("select"):
        states.append(model.call("select", states[-1], np.arange(len(tokens))))
    return len(set(states)) < len(states)
