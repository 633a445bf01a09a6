"""Plays one session on a fresh model, and holds every answer to `forward`."""

import functools
from dataclasses import replace

import numpy as np

from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.lm.answers import Answer
from seqconform.conformance.lm.recomputation import Recomputation, Tally, Verdict
from seqconform.conformance.lm.rows import rows_of
from seqconform.conformance.lm.scenarios import SCENARIOS
from seqconform.conformance.lm.server import AnyModelServer
from seqconform.conformance.numerics import precision

SHARP = "a float32 limit as tight as 1e-4 of the logits"
_MOST_EXCUSED = 3 / 4  # of a case's positions


class Scenario:
    """`earlier` is the one before it in the same case."""

    def __init__(
        self, trial: Trial, seed: int, session: Session, earlier: "Scenario | None" = None
    ) -> None:
        self._trial, self._seed, self._session = trial, seed, session
        self.model = self.fresh_model()
        if (needed := SCENARIOS[trial.clause.id][0]) and not self.model.has(needed):
            raise NotOffered(f"the model has no method {needed}")
        rows = earlier.rows if earlier else rows_of(self.model, trial.adapter.plan.profile)
        self.rows = replace(rows, longest=min(rows.longest, trial.largest("T")))
        self.tally: Tally = earlier.tally if earlier else Tally()
        self.server = AnyModelServer(trial, self.model, self.rows, seed)
        self.judge = Recomputation(trial, self.model, self.rows, self.tally)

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

    def require_memory(self) -> None:
        """A model that forgets at once agrees with itself, however its cache is broken."""
        trial, tally, declared = self._trial, self.tally, precision.current()
        memory, exact = self.judge.memory(self._seed), declared.name == "float32"
        remembers = memory > (1 if exact else 0)
        trial.require(remembers, "the last logits do not depend on the earlier tokens")
        # Rounding or ties can hide a memory that is there. Then nothing is shown either way.
        trial.swamped |= memory <= tally.widest or tally.excused > _MOST_EXCUSED * tally.positions
        trial.saw(
            SHARP, not exact or tally.widest * declared.multiple * declared.least_error < 1e-4
        )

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
            used = (
                Recomputation(self._trial, model, self.rows, Tally())
                .verdict(server.answers[number])
                .used
            )
            if len(used) <= index or used[index] > 1:
                return found
        return replace(found, excused=np.arange(len(found.used)) >= index)
