"""Plays a session on one model object, and holds each request's logits to the equations."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqconform.conformance.checkpoints.user_model import UserModel
from seqconform.conformance.checks.check import Always, Cases, Checks, Property, check_each
from seqconform.conformance.checks.model import Model, Scored
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import normal
from seqconform.conformance.common.model_equations import Config, ModelEquations
from seqconform.conformance.common.sessions import TOURS, Load, Session, toured, walked
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.numerics.precision import stored
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.tensor import Array, Weights, parameters

_METHODS = {"select": "select", "padded": "extend_padded", "updates": "trainable"}  # by clause
_NUDGE = 0.1  # an update moves each weight by about this share of it
_SHOWN_CALLS = 5


@dataclass(frozen=True)
class _Row:
    tokens: tuple[int, ...] = ()
    logits: tuple[Array, ...] = ()  # each [n,vocab]
    prefilled: int = 0
    upcoming: tuple[int, ...] = ()  # from position 0: the tokens to send before any are drawn

    def fed(self, tokens: Array, logits: Array) -> "_Row":
        tokens_so_far = (*self.tokens, *tokens.tolist())
        return dataclasses.replace(self, tokens=tokens_so_far, logits=(*self.logits, logits))


@dataclass
class _Request:
    state: Handle
    rows: list[_Row]
    sent: list[tuple[Any, ...]] = field(default_factory=list)  # each method, with its arrays
    story: list[str] = field(default_factory=list)
    judged: bool = True  # whether all of its logits are another request's too


class Server:
    """Its public methods are a session's calls. Shrinking may leave one without its request."""

    def __init__(
        self, trial: Trial, equations: ModelEquations, config: Config, weights: Weights, seed: int
    ) -> None:
        self._trial, self._equations, self._config, self._weights = (
            trial,
            equations,
            config,
            weights,
        )
        self._model, self._rng = trial.model(config, weights), np.random.default_rng(seed)
        self._vocabulary = equations.vocabulary(config)
        self._longest = min(self._vocabulary.longest, trial.largest("T"))
        self._open: dict[int, _Request] = {}
        self._sent: dict[int, list[_Row]] = {}
        self._in_place = False

    def play(self, session: Session) -> None:
        needed = _METHODS.get(self._trial.clause.id.rpartition(".")[2])
        if needed and not self._model.has(needed):
            raise NotOffered(f"the model has no method {needed}")
        copies = [call for call in session if call[0] in ("fork", "select")]
        self._in_place = bool(copies) and _updates_in_place(self._model, self._probe(), needed)
        for call, number, *arguments in session:
            if call == "update":
                self.update(*arguments)
            elif call in ("start", "fork", "select"):
                getattr(self, call)(number, *arguments)
            elif number in self._open:
                self._open[number].story.append(" ".join(map(str, [call, *arguments[:1]])))
                getattr(self, call)(number, *arguments)
            self._model.keep_only(request.state for request in self._open.values())
        for number in list(self._open):
            self.close(number)

    def start(self, number: int, batch: int, like: int = 0, changed: int = -1) -> None:
        earlier = self._open[like].rows if like in self._open else self._sent.get(like, [_Row()])
        rows = []
        for row in itertools.islice(itertools.cycle(earlier), batch):
            upcoming = list(row.tokens)
            if 0 <= changed < len(upcoming):
                others = self._vocabulary.words(self._rng, 16)
                upcoming[changed] = int(others[np.argmax(others != upcoming[changed])])
            rows.append(_Row(upcoming=tuple(upcoming)))
        story = [
            f"with the tokens of request {like}" + f" but for token {changed}" * (changed >= 0)
        ]
        self._open[number] = _Request(self._model.init_state(batch), rows, story=story * bool(like))
        self._open[number].sent.append(("init_state", batch))

    def fork(self, number: int, source: int) -> None:
        if source not in self._open:
            return
        parent = self._open[source]
        rows = [dataclasses.replace(row, upcoming=()) for row in parent.rows]
        fork = self._open[number] = _Request(parent.state, rows, story=[f"from request {source}"])
        fork.sent = [] if self._in_place else list(parent.sent)
        for call in parent.sent if self._in_place else ():  # such a state cannot be shared
            self._send(fork, *call)

    def select(self, number: int, source: int, rows: list[int]) -> None:
        if self._model.has("select") and source in self._open:
            self.fork(number, source)
            request = self._open[number]
            self._send(request, "select", np.array(rows))
            request.rows = [request.rows[row] for row in rows]
            request.story.append(f"select {rows}")

    def steps(self, number: int, count: int) -> None:
        self._feed(number, "step", count)

    def extend(self, number: int, count: int) -> None:
        self._feed(number, "extend" if self._model.has("extend") else "step", count)

    def prefill(self, number: int, count: int) -> None:
        if self._model.has("prefill"):
            self._feed(number, "prefill", count)
        else:
            self.extend(number, count)

    def forward(self, number: int, count: int) -> None:
        if self._trial.supports("T", count):
            self._feed(number, "forward", count)
        self.close(number)

    def padded(self, number: int, width: int, spans: Sequence[Sequence[int]]) -> None:
        request = self._open[number]
        if max(len(row.tokens) for row in request.rows) + width > self._longest:
            return
        # A pad holds any id. Half of them hold the one that does most harm if it is counted.
        tokens = self._rng.integers(self._vocabulary.size, size=(len(spans), width))
        tokens[self._rng.random(tokens.shape) < 0.5] = self._vocabulary.marker or 0
        mask = np.full(tokens.shape, False)
        for index, (row, (first, length)) in enumerate(zip(request.rows, spans, strict=True)):
            mask[index, first : first + length] = True
            tokens[index, mask[index]] = self._next_tokens(row, length)
        logits = self._send(request, "extend_padded", tokens, mask)
        request.rows = [
            row.fed(ids[real], scores[real])
            for row, ids, scores, real in zip(request.rows, tokens, logits, mask, strict=True)
        ]
        request.judged = False

    def close(self, number: int) -> None:
        if (request := self._open.pop(number, None)) is None:
            return
        self._sent[number] = [_Row(row.tokens) for row in request.rows]
        story = ", ".join([each for each in request.story if each != "close"][-_SHOWN_CALLS:])
        even = len({len(row.tokens) for row in request.rows}) == 1
        for index, rows in enumerate([request.rows] if even else [[row] for row in request.rows]):
            if rows[0].tokens and not request.judged:
                tokens = np.array([row.tokens for row in rows])
                logits = np.stack([np.concatenate(row.logits) for row in rows])
                what = f"in {'' if even else f'row {index} of '}request {number} ({story}), a logit"
                self._trial.scored = Scored(self._config, self._weights, tokens)
                judge = self._equations.judge(
                    self._config, self._weights, tokens, rows[0].prefilled
                )
                judge(self._trial, what, logits)

    def update(self, share: float) -> None:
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

    def _probe(self) -> Array:
        batch = next(n for n in itertools.count(1) if self._trial.supports("B", n))
        return self._vocabulary.words(self._rng, batch, 2)

    def _next_tokens(self, row: _Row, count: int) -> list[int]:
        known = row.upcoming[len(row.tokens) :][:count]
        drawn = self._vocabulary.following(self._rng, row.tokens + known, count - len(known))
        return [*known, *drawn]

    def _feed(self, number: int, method: str, count: int) -> None:
        request = self._open[number]
        count = int(min(count, self._longest - max(len(row.tokens) for row in request.rows)))
        if not count:
            return
        tokens = np.array([self._next_tokens(row, count) for row in request.rows])
        pieces = np.split(tokens, count if method == "step" else 1, axis=1)
        logits = np.concatenate([self._send(request, method, piece) for piece in pieces], axis=1)
        rows = [row.fed(*each) for row, *each in zip(request.rows, tokens, logits, strict=True)]
        if method in ("prefill", "forward"):
            rows = [dataclasses.replace(row, prefilled=count) for row in rows]
        request.rows, request.judged = rows, False

    def _send(self, request: _Request, method: str, *arguments: Any) -> Any:
        """Call a method with the request's state, keep the new state, and return any logits."""
        request.sent.append((method, *arguments))
        logits = None
        if method == "forward":
            logits = self._model.forward(*arguments)
        elif method == "init_state":
            request.state = self._model.init_state(*arguments)
        elif method == "select":
            request.state = self._model.call(method, request.state, *arguments)
        else:
            state = () if method == "prefill" else (request.state,)
            logits, request.state = self._model.call(method, *arguments, *state)
        if len(request.sent) % 64 == 0:  # a long run of steps must not keep every state alive
            self._model.keep_only(each.state for each in self._open.values())
        return logits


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
