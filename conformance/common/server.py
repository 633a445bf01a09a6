"""Plays a session on one model object. A subclass judges each request's logits."""

import contextlib
import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.manners import MANNERS, REFILLED, in_manner, unjudged
from seqconform.conformance.common.model_equations import Vocabulary
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.tensor import Array


class Sent(NamedTuple):
    """A call of one of the model's methods. Requests' numbers stand for their states."""

    method: str
    arguments: Sequence[Any]
    request: int | None = None
    source: int | None = None  # the request whose state it copies or takes in
    manner: str = ""


class Origin(NamedTuple):
    """Where one token's logits came from."""

    call: int  # its place in `Server.log`
    row: int
    column: int


@dataclass(frozen=True)
class Row:
    tokens: tuple[int, ...] = ()
    logits: tuple[Array, ...] = ()  # for each token, [vocab]
    origins: tuple[Origin, ...] = ()
    prefilled: int = 0
    upcoming: tuple[int, ...] = ()  # from position 0: the tokens to send before any are drawn

    def fed(self, tokens: Array, logits: Array, origins: Sequence[Origin]) -> "Row":
        return dataclasses.replace(
            self,
            tokens=(*self.tokens, *tokens.tolist()),
            logits=(*self.logits, *logits),
            origins=(*self.origins, *origins),
        )


@dataclass
class Request:
    number: int
    model: Model
    state: Handle
    rows: list[Row]
    sent: list[tuple[Any, ...]] = field(default_factory=list)  # each method, with its arrays
    story: list[str] = field(default_factory=list)
    judged: bool = True  # whether all of its logits are another request's too
    manner: str = ""  # in which its calls are made, if not plainly

    @property
    def length(self) -> int:
        return max(len(row.tokens) for row in self.rows)

    def told(self, calls: int) -> str:
        """Its manner and its last calls, for a message."""
        last = [each for each in self.story if each != "close"][-calls:]
        return ", ".join([*([MANNERS[self.manner].says] if self.manner else []), *last])


class Server(ABC):
    """Its public methods are a session's calls. Shrinking may leave one without its request."""

    # The calls whose number is not that of an open request.
    BEGINNINGS: ClassVar[tuple[str, ...]] = ("start", "fork", "select")

    def __init__(self, trial: Trial, model: Model, vocabulary: Vocabulary, seed: int) -> None:
        self.log: list[Sent] = []
        self._trial, self._model, self._vocabulary = trial, model, vocabulary
        self._rng = np.random.default_rng(seed)
        self._longest = min(vocabulary.longest, trial.largest("T"))
        self._open: dict[int, Request] = {}
        self._sent: dict[int, list[Row]] = {}
        self._last_padded: Array | None = None  # its tokens, if any of them may be real ones
        self._in_place = False  # if so, a fork makes its own state by repeating its source's calls

    @abstractmethod
    def _judge(self, request: Request) -> None:
        """Take the logits of a request that has ended."""

    def play(self, session: Session) -> None:
        for call, number, *arguments in session:
            if call in self.BEGINNINGS:
                getattr(self, call)(number, *arguments)
            elif number in self._open:
                request, done = self._open[number], False
                if call not in ("manner", "selections"):  # messages tell of these otherwise
                    request.story.append(" ".join(map(str, [call, *arguments[:1]])))
                with self._calling("" if call == "close" else request.manner):
                    getattr(self, call)(number, *arguments)
                    done = True
                if not done:  # a refusal that its manner allows
                    self.close(number)
            self._drop_the_rest()
        for number in list(self._open):
            self.close(number)

    def start(
        self, number: int, batch: int, like: int = 0, changed: int = -1, swapped: bool = False
    ) -> None:
        earlier = self._open[like].rows if like in self._open else self._sent.get(like, [Row()])
        rows = []
        for row in itertools.islice(itertools.cycle(earlier), batch):
            upcoming = list(row.tokens)
            if swapped:
                upcoming[changed : changed + 2] = reversed(upcoming[changed : changed + 2])
            elif 0 <= changed < len(upcoming):
                others = self._vocabulary.words(self._rng, 16)
                upcoming[changed] = int(others[np.argmax(others != upcoming[changed])])
            rows.append(Row(upcoming=tuple(upcoming)))
        but = f" but for token {changed}" if changed >= 0 else ""
        but = f" but with {changed} and {changed + 1} swapped" if swapped else but
        story = [f"with the tokens of request {like}{but}"] if like else []
        self.log.append(Sent("init_state", [batch], number))
        state = self._model.init_state(batch)
        self._open[number] = Request(
            number, self._model, state, rows, [("init_state", batch)], story
        )

    def manner(self, number: int, name: str) -> None:
        """Where the adapter cannot be called so, the request ends."""
        if name == REFILLED or name in self._trial.adapter.manners:
            self._open[number].manner = name
        else:
            self.close(number)

    def suffix(self, number: int, count: int) -> None:
        """The next tokens will be the same in every row, as those of a chat template are."""
        request, words = self._open[number], self._vocabulary.words(self._rng, count).tolist()
        request.rows = [
            dataclasses.replace(row, upcoming=(*row.tokens, *words)) for row in request.rows
        ]

    def fork(self, number: int, source: int) -> None:
        if source not in self._open:
            return
        parent = self._open[source]
        rows = [dataclasses.replace(row, upcoming=()) for row in parent.rows]
        fork = Request(number, parent.model, parent.state, rows, story=[f"from request {source}"])
        self._open[number] = fork
        fork.sent = [] if self._in_place else list(parent.sent)
        for call in parent.sent if self._in_place else ():  # such a state cannot be shared
            self._send(fork, *call)

    def select(self, number: int, source: int, rows: list[int]) -> None:
        if self._model.has("select") and source in self._open:
            self.fork(number, source)
            self._select(self._open[number], rows)
            self._open[number].story.append(f"select {rows}")

    def reorder(self, number: int, rows: Sequence[int]) -> None:
        if self._model.has("select"):
            request = self._open[number]
            self._select(request, [row % len(request.rows) for row in rows])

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

    def padded(
        self, number: int, width: int, spans: Sequence[Sequence[int]], again: bool = False
    ) -> None:
        """With `again`, the tokens are those of the last such call, and only the mask is new."""
        request = self._open[number]
        if request.length + width <= self._longest and self._model.has("extend_padded"):
            tokens, mask = self._padded_tokens(request.number, request.rows, width, spans)
            last = self._last_padded
            if again and last is not None and last.shape == tokens.shape:
                tokens = last
            self._last_padded = tokens if mask.all() or tokens is last else None
            logits = self._send(request, "extend_padded", tokens, mask)
            request.rows, request.judged = self._fed(request.rows, tokens, logits, mask), False

    def close(self, number: int) -> None:
        if (request := self._open.pop(number, None)) is not None:
            self._sent[number] = [Row(row.tokens) for row in request.rows]
            if not request.judged and request.manner != "autocast":
                self._judge(request)

    @contextlib.contextmanager
    def _calling(self, manner: str) -> Iterator[None]:
        trial = self._trial
        with contextlib.ExitStack() as stack:
            if manner == "autocast":
                stack.enter_context(unjudged(trial))
                stack.enter_context(trial.calling(manner))
            elif manner:
                stack.enter_context(in_manner(trial, manner))
            yield

    def _in_use(self) -> list[Handle]:
        return [x for each in self._open.values() for x in (each.model.handle, each.state)]

    def _drop_the_rest(self) -> None:
        self._model.keep_only(dict.fromkeys(self._in_use()))

    def _select(self, request: Request, rows: Sequence[int]) -> None:
        self._send(request, "select", np.array(rows))
        request.rows = [request.rows[row] for row in rows]

    def _next_tokens(self, number: int, row: Row, count: int) -> list[int]:
        known = row.upcoming[len(row.tokens) :][:count]
        return [*known, *self._drawn(number, row.tokens + known, count - len(known))]

    def _drawn(self, number: int, row: Sequence[int], count: int) -> list[int]:
        return self._vocabulary.following(self._rng, row, count)

    def _padded_tokens(
        self, number: int, rows: Sequence[Row], width: int, spans: Sequence[Sequence[int]]
    ) -> tuple[Array, Array]:
        """Tokens [B,width] and their mask. A row's span is its first real column and its length."""
        tokens = self._vocabulary.pads(self._rng, len(spans), width)
        mask = np.full(tokens.shape, False)
        for index, (row, (first, length)) in enumerate(zip(rows, spans, strict=True)):
            mask[index, first : first + length] = True
            tokens[index, mask[index]] = self._next_tokens(number, row, length)
        return tokens, mask

    def _fed(
        self, rows: Sequence[Row], tokens: Array, logits: Array, mask: Array | None = None
    ) -> list[Row]:
        """The rows after the last call."""
        fed, call = [], len(self.log) - 1
        for index, row in enumerate(rows):
            real = np.arange(tokens.shape[1]) if mask is None else np.flatnonzero(mask[index])
            origins = [Origin(call, index, column) for column in real.tolist()]
            fed.append(row.fed(tokens[index, real], logits[index, real], origins))
        return fed

    def _feed(self, number: int, method: str, count: int) -> None:
        request = self._open[number]
        count = int(min(count, self._longest - request.length))
        if not count:
            return
        tokens = np.array([self._next_tokens(number, row, count) for row in request.rows])
        for part in np.split(tokens, count if method == "step" else 1, axis=1):
            request.rows = self._fed(request.rows, part, self._send(request, method, part))
        if method in ("prefill", "forward"):
            request.rows = [dataclasses.replace(row, prefilled=count) for row in request.rows]
        request.judged = False

    def _send(self, request: Request, method: str, *arguments: Any) -> Any:
        """Call a method with the request's state, keep the new state, and return any logits."""
        request.sent.append((method, *arguments))
        self.log.append(Sent(method, arguments, request.number, manner=request.manner))
        if request.manner == "two threads":  # the other thread repeats the last call
            with self._trial.calling():
                spare = {"state": request.model.init_state(len(request.rows))}
                call_with_states(request.model, method, [x[::-1] for x in arguments], spare)
        named = call_with_states(request.model, method, arguments, {"state": request.state})
        request.state = named.get("state", request.state)
        if len(request.sent) % 64 == 0:  # a long run of steps must not keep every state alive
            self._drop_the_rest()
        return named.get("logits")


def call_with_states(
    model: Model, method: str, arguments: Sequence[Any], states: Mapping[str, Handle | None]
) -> dict[str, Any]:
    """Put `states` among the other arguments by their names, and return the results by theirs."""
    (signature,) = (each for each in model.operation.methods if each.name == method)
    others = iter(arguments)
    inputs = [states[x.name] if x.kind == "opaque" else next(others) for x in signature.inputs]
    results, names = model.call(method, *inputs), [value.name for value in signature.outputs]
    return dict(zip(names, results if len(names) > 1 else [results], strict=True))
