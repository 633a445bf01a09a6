"""Plays one session on a fresh model, and holds every answer to `forward`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.lm.answers import Answer
from seqconform.conformance.lm.limits import Comparison, Verdict
from seqconform.conformance.lm.recomputation import Recomputation
from seqconform.conformance.lm.rows import Rows, rows_of
from seqconform.conformance.lm.scenarios import SCENARIOS
from seqconform.conformance.lm.server import AnyModelServer
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.comparator import Limited
from seqconform.spec.tensor import Array

SHARP = "a float32 limit as tight as 1e-4 of the logits"
_MOST_EXCUSED = 3 / 4  # of a case's positions


@dataclass
class Tally:
    """How much a case's comparisons could have shown."""

    widest: float = 1.0  # of their limits, in least limits
    positions: int = 0
    excused: int = 0


class Wrong(NamedTuple):
    answer: Answer
    place: int  # among the answer's positions
    limits: Array  # on the largest error and on the RMS
    largest_error: float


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
        self.rows: Rows = replace(rows, longest=min(rows.longest, trial.largest("T")))
        self.tally: Tally = earlier.tally if earlier else Tally()
        self.server = AnyModelServer(trial, self.model, self.rows, seed)
        self.wrong: Wrong | None = None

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
            comparison, found = Recomputation(self._trial, self.model, self.rows).judge(answer)
            if found.by_shapes and found.used.max() > 1:
                found = self._unless_fragile(number, found)
                self.model = self.fresh_variant()  # the replays have dropped the last
            self._require(answer, comparison, found)
            self.model.keep_only([])

    def require_memory(self) -> None:
        """A model that forgets at once agrees with itself, however its cache is broken."""
        trial, tally, declared = self._trial, self.tally, precision.current()
        memory = Recomputation(trial, self.model, self.rows).memory(self._seed, tally.widest)
        coarse = declared.name != "float32"
        remembers = memory > (0 if coarse else 1)
        trial.require(remembers, "the last logits do not depend on the earlier tokens")
        # Rounding or ties can hide a memory that is there. Then nothing is shown either way.
        trial.swamped |= memory <= tally.widest or tally.excused > _MOST_EXCUSED * tally.positions
        trial.saw(SHARP, coarse or tally.widest * declared.multiple * declared.least_error < 1e-4)

    def _require(self, answer: Answer, comparison: Comparison, found: Verdict) -> None:
        """The comparator gets the first wrong position, or else the worst before any tie."""
        used, tally = found.used, self.tally
        tally.widest = max(tally.widest, found.widened)
        tally.positions += len(used)
        tally.excused += int(found.excused.sum())
        before_ties = np.where(found.excused.cumsum() > 0, 0, used)
        place = int(np.argmax(used > 1) if used.max() > 1 else before_ties.argmax())
        if found.excused[place]:
            return
        largest = float(np.abs(comparison.claimed[place] - comparison.expected[place]).max())
        self.wrong = Wrong(answer, place, found.limits[place], largest) if used[place] > 1 else None
        origin, score = answer.origins[place], "a logit" if answer.chosen is None else "a score"
        what = (
            f"against `forward` on the row alone, {score} that "
            f"`{self.server.log[origin.call].method}` gave for position {answer.first + place} "
            f"of row {origin.row}"
        )
        # Whether the limit hides too much is decided for the whole case, by the model's memory.
        limited = Limited(np.zeros(1), *found.limits[place])
        claimed, expected = comparison.claimed[place], comparison.expected[place]
        self._trial.agree(what, claimed, expected, limited, "id")

    def _unless_fragile(self, number: int, found: Verdict) -> Verdict:
        """Without noise, a tie is known by this: any change to the earlier tokens ends it.

        A fault that depends on some token's value outlives a change to one of the others.
        """
        place = int(np.argmax(found.used > 1))
        position = self.server.answers[number].first + place
        if not position or np.isinf(found.used[place]):
            return found
        for altered in dict.fromkeys((0, position - 1, position // 2)):
            model = self.fresh_model()
            server = AnyModelServer(self._trial, model, self.rows, self._seed, altered)
            server.play(self._session)
            if len(server.answers) != len(self.server.answers):
                return found
            _, again = Recomputation(self._trial, model, self.rows).judge(server.answers[number])
            if len(again.used) <= place or again.used[place] > 1:
                return found
        return replace(found, excused=np.arange(len(found.used)) >= place)
