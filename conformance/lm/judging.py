"""Plays one session on a fresh model, and holds every answer to `forward`."""

import functools
from dataclasses import replace

import numpy as np

from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.lm.answers import Answer
from seqconform.conformance.lm.recomputation import Recomputation, Verdict
from seqconform.conformance.lm.rows import Rows, rows_of
from seqconform.conformance.lm.scenarios import SCENARIOS
from seqconform.conformance.lm.server import AnyModelServer


class Scenario:
    def __init__(self, trial: Trial, seed: int, session: Session, rows: Rows | None = None) -> None:
        self._trial, self._seed, self._session = trial, seed, session
        self.model = self.fresh_model()
        if (needed := SCENARIOS[trial.clause.id][0]) and not self.model.has(needed):
            raise NotOffered(f"the model has no method {needed}")
        rows = rows or rows_of(self.model, trial.adapter.plan.profile)
        self.rows = replace(rows, longest=min(rows.longest, trial.largest("T")))
        self.server = AnyModelServer(trial, self.model, self.rows, seed)
        self.judge = Recomputation(trial, self.model, self.rows)

    def fresh_model(self) -> Model:
        return self._trial.model({}, {})

    def fresh_variant(self) -> Model:
        """A fresh model, of the variant that the session begins by choosing."""
        model = self.fresh_model()
        AnyModelServer(self._trial, model, self.rows, self._seed).play(self._session[:1])
        return model

    def require_agreement(self) -> None:
        self.server.play(self._session)
        for number, answer in enumerate(self.server.answers):
            found = self.judge.verdict(answer)
            if found.by_shapes and found.used.max() > 1:
                found = self._unless_fragile(number, found)
                self.model = self.judge.model = self.fresh_model()  # the replays dropped the last
            self.judge.require(answer, functools.partial(self._describe, answer), found)
            self.model.keep_only([])

    def _describe(self, answer: Answer, index: int) -> str:
        origin = answer.origins[index]
        score = "a logit" if answer.chosen is None else "a score"
        return (
            f"against `forward` on the row alone, {score} that "
            f"`{self.server.log[origin.call].method}` gave for position {answer.first + index} "
            f"of row {origin.row}"
        )

    def _unless_fragile(self, number: int, found: Verdict) -> Verdict:
        """Without noise, a tie is known by this: any change to the earlier tokens ends it.

        A fault that depends on some token's value outlives a change to one of the others.
        """
        index = int(np.argmax(found.used > 1))
        position = self.server.answers[number].first + index
        if not position or np.isinf(found.used[index]):
            return found
        for altered in dict.fromkeys((0, position - 1, position // 2)):
            model = self.fresh_model()
            server = AnyModelServer(self._trial, model, self.rows, self._seed, altered)
            server.play(self._session)
            if len(server.answers) != len(self.server.answers):
                return found
            used = Recomputation(self._trial, model, self.rows).verdict(server.answers[number]).used
            if len(used) <= index or used[index] > 1:
                return found
        return replace(found, excused=np.arange(len(found.used)) >= index)
