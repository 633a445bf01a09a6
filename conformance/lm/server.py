"""Plays a session on any language model, and keeps its answers for `forward` to judge."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.language_model import require_causal
from seqconform.conformance.common.server import Origin, Request, Row, Sent, Server
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.core.plan import reason_in
from seqconform.conformance.lm import generation
from seqconform.conformance.lm.answers import Answer, answer_of
from seqconform.conformance.lm.rows import Rows
from seqconform.conformance.lm.scenarios import SCENARIOS
from seqconform.spec.tensor import Array

_MOST_LOGITS, _SHORT_ROW = 2**24, 32  # a large vocabulary gets shorter rows in an uncached call
_PADDED_TURN = {"left": "padded-turn", "right": "right-padded-turn"}


class AnyModelServer(Server):
    """Nothing is judged until the session has ended: a `forward` in between might disturb it.

    With `altered`, each row has another token at that position, and is otherwise the same.
    """

    BEGINNINGS = ("start", "fork", "variant", "score", "causal", "generate")

    def __init__(
        self, trial: Trial, model: Model, rows: Rows, seed: int, altered: int | None = None
    ) -> None:
        super().__init__(trial, model, rows, seed)
        self.answers: list[Answer] = []
        self.variant_name = ""
        self._rows, self._seed, self._altered = rows, seed, altered
        self._sharing: set[int] = set()  # the forks that were not copied, and their sources
        self._streams: dict[int, Iterator[int]] = {}

    def play(self, session: Session) -> None:
        super().play([[self._in_tokens(each) for each in call] for call in session])

    def variant(self, _number: int, variant: int) -> None:
        if self._model.has("use_variant"):
            self.variant_name = str(self._model.call("use_variant", variant))

    def score(self, number: int, layout: str, lengths: Sequence[int]) -> None:
        affordable = max(_SHORT_ROW, _MOST_LOGITS // (len(lengths) * self._rows.size))
        lengths = [int(min(each, self._longest, affordable)) for each in lengths]
        if layout == "packed":
            self._score_packed(number, lengths)
            return
        rows = [Row() for _ in lengths]
        if layout == "batch":
            tokens, mask = np.array([self._drawn(number, (), lengths[0]) for _ in rows]), None
            logits = self._ask("forward", tokens)
        else:
            tokens, mask = self._padded_tokens(number, rows, *self._spans(layout, lengths))
            logits = self._ask("forward_padded", tokens, mask)
        self.answers += map(answer_of, self._fed(rows, tokens, logits, mask))

    def causal(self, number: int, length: int, shared: int) -> None:
        length = int(min(length, self._longest))
        shared = min(shared, length - 1)
        tokens = np.array([self._drawn(number, (), length)])
        altered = np.hstack([tokens[:, :shared], self._rows.others(self._rng, tokens[:, shared:])])

        def keep(_what: str, logits: Array, _expected: Array) -> None:
            self.log.append(Sent("forward", self._trial.sent_calls[-1].arguments))
            (row,) = self._fed([Row()], tokens[:, :shared], logits)
            self.answers.append(replace(answer_of(row), tokens=tuple(tokens[0].tolist())))

        if shared:
            require_causal(self._trial, self._model, tokens, altered, keep)

    def generate(
        self, number: int, door: str, lengths: Sequence[int], new_tokens: int, *options: int
    ) -> None:
        in_one_row = len(lengths) if door.endswith("turns") else 1
        if door == "static" and not self._may("generate.batch"):
            lengths = lengths[:1]
        most = max(1, self._longest / in_one_row - new_tokens)
        prompts = [self._drawn(number, (), int(min(each, most))) for each in lengths]
        tokens, scores = self._ask(f"generate_{door}", prompts, new_tokens, *options)
        self.answers += generation.answers(
            self._rows, self.log[-1], len(self.log) - 1, tokens, scores
        )

    def start(
        self, number: int, batch: int, like: int = 0, changed: int = -1, swapped: bool = False
    ) -> None:
        any_batch = not self._trial.clause.id.startswith("lm.serving.") or self._may("batch")
        super().start(number, batch if any_batch else 1, like, changed, swapped)

    def extend(self, number: int, count: int) -> None:
        if count == 1 or not self._open[number].length or self._may("split"):
            super().extend(number, count)
        else:
            self.steps(number, count)

    def unpositioned(self, number: int, count: int) -> None:
        self._feed(number, "extend_without_positions", count)

    def pad(self, number: int, side: str, lengths: Sequence[int]) -> None:
        request = self._open[number]
        if self._may(_PADDED_TURN[side] if request.length else f"{side}-padded"):
            most = max(1, self._longest - request.length - 4)  # some steps must fit after it
            lengths = [int(min(each, most)) for each in _cycled(lengths, len(request.rows))]
            self.padded(number, *self._spans(side, lengths))

    def reorder(self, number: int, rows: Sequence[int]) -> None:
        self._choose(number, "reorder", _cycled(rows, len(self._open[number].rows)))

    def resize(self, number: int, rows: Sequence[int]) -> None:
        self._choose(number, "resize", rows)

    def fork(self, number: int, source: int) -> None:
        if source in self._open and self._may("fork"):
            super().fork(number, source)
            self.log.append(Sent("fork_state", (), number, source))
            if self._model.has("fork_state"):
                self._open[number].state = self._model.call("fork_state", self._open[source].state)
            else:
                self._sharing |= {number, source}

    def merge(self, number: int, source: int) -> None:
        request, other = self._open[number], self._open.get(source)
        if not (other and request.length and other.length and self._may("merge")):
            return
        if self._trial.supports("B", len(request.rows) + len(other.rows)):
            self._end_sharing(request)
            self._end_sharing(other)
            self.log.append(Sent("merge_states", (), number, source))
            request.state = self._model.call("merge_states", request.state, other.state)
            request.rows, request.judged = request.rows + other.rows, False
            self._open.pop(source, None)

    def draft(self, number: int, call: str, count: int, rejected: int) -> None:
        """A later request that starts `like` minus `number` is sent the draft as it was."""
        request, rejected = self._open[number], min(rejected, count)
        if not (0 < request.length <= self._longest - count and self._may("rollback")):
            return
        if self._model.has("begin_draft"):
            self._send(request, "begin_draft", count)
        getattr(self, call)(number, count)
        self._judge(request)
        self._sent[-number] = request.rows
        self._send(request, "rollback_state", rejected)
        request.rows = [
            Row(row.tokens[:-rejected], row.logits[:-rejected], row.origins[:-rejected])
            for row in request.rows
        ]

    def reset(self, number: int) -> None:
        if self._may("reset"):
            self._judge(request := self._open[number])
            self._send(request, "reset_state")
            request.rows = [Row() for _ in request.rows]

    def save(self, number: int) -> None:
        if self._open[number].length and self._may("saved"):
            self._send(self._open[number], "reload_state")

    def _send(self, request: Request, method: str, *arguments: Any) -> Any:
        given = request.state
        logits = super()._send(request, method, *arguments)
        if request.state == given:
            self._end_sharing(request)
        return logits

    def _end_sharing(self, request: Request) -> None:
        """Its state was updated in place, so the forks that share it can go no further."""
        for number in (self._sharing & self._open.keys()) - {request.number}:
            if self._open[number].state == request.state:
                if self._trial.clause.id == "lm.cache.fork":
                    raise NotOffered("the model updates a state in place, and has no fork_state")
                self.close(number)

    def _judge(self, request: Request) -> None:
        self.answers += [answer_of(row) for row in request.rows if row.tokens]

    def _may(self, use: str) -> bool:
        """A clause makes its own calls in any event, and another's only if they are supported."""
        clause = f"lm.{use}" if "." in use else f"lm.cache.{use}"
        needed, unsupported = SCENARIOS[clause][0], self._trial.adapter.implementation.unsupported
        offered = needed is None or self._model.has(needed)
        return clause == self._trial.clause.id or (offered and not reason_in(unsupported, clause))

    def _choose(self, number: int, use: str, rows: Sequence[int]) -> None:
        request = self._open[number]
        chosen = [row % len(request.rows) for row in rows]
        if request.length and self._may(use):
            self._select(request, chosen)

    def _score_packed(self, number: int, lengths: Sequence[int]) -> None:
        lengths = [int(min(each, self._longest / len(lengths))) for each in lengths]
        tokens = np.hstack([self._drawn(number, (), each) for each in lengths])[None]
        positions = np.hstack([np.arange(each) for each in lengths])[None]
        logits = self._ask("forward_packed", tokens, positions)
        for columns in np.split(np.arange(tokens.shape[1]), np.cumsum(lengths)[:-1]):
            origins = [Origin(len(self.log) - 1, 0, column) for column in columns.tolist()]
            row = Row().fed(tokens[0, columns], logits[0, columns], origins)
            self.answers.append(answer_of(row))

    def _spans(self, side: str, lengths: Sequence[int]) -> tuple[int, list[list[int]]]:
        width = max(lengths) + (len(lengths) == 1)  # a lone row gets a pad too
        return width, [[width - length if side == "left" else 0, length] for length in lengths]

    def _ask(self, method: str, *arguments: Any) -> Any:
        self.log.append(Sent(method, arguments))
        return self._model.call(method, *arguments)

    def _drawn(self, number: int, row: Sequence[int], count: int) -> list[int]:
        """A request keeps its tokens when shrinking drops another."""
        if number not in self._streams:
            self._streams[number] = self._rows.stream(np.random.default_rng([self._seed, number]))
        tokens = np.fromiter(self._streams[number], int, count)
        if self._altered is not None and 0 <= (place := self._altered - len(row)) < count:
            tokens[place] = self._rows.others(np.random.default_rng(self._seed), tokens)[place]
        return tokens.tolist()

    def _in_tokens(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._in_tokens(each) for each in argument]
        more = isinstance(argument, str) and re.fullmatch(r"window([+-]\d+)", argument)
        return max(1, self._rows.window + int(more[1])) if more else argument


def _cycled(values: Sequence[int], count: int) -> list[int]:
    return list(itertools.islice(itertools.cycle(values), count))
