"""The check of `model.chunked-training`: a loss on rows that take several calls of `extend`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from seqconform.conformance.checks.check import Check
from seqconform.conformance.checks.loop import Cotangents, Loop, Recorded
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import spans
from seqconform.conformance.common.gradients import require_gradients
from seqconform.conformance.common.model_equations import Config, ModelEquations
from seqconform.conformance.core.errors import NotOffered, OutOfRange, Raised
from seqconform.conformance.uses.frozen_sets import described, frozen_sets
from seqconform.conformance.uses.learner import (
    ModelLearner,
    gradient_of,
    require_gradients_offered,
    situation,
)
from seqconform.conformance.uses.own_results import Outcome, require_like
from seqconform.conformance.uses.subject import Subject
from seqconform.conformance.uses.training import is_dear, model_check
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.tensor import Array, Weights

_LONG = 140  # two calls of over 64 tokens
_FROZEN_SETS = 12
Losses = list[tuple[Recorded, Cotangents]]


def of_a_model(subject: Subject) -> Check:
    equations = subject.equations if isinstance(subject.equations, ModelEquations) else None

    def holds(trial: Trial, config: Config, weights: Weights, tokens: Array, seed: int) -> None:
        require_gradients_offered(trial)
        learner = ModelLearner(trial, config, weights, seed)
        learner.model.signature("extend")
        if not learner.loop:
            raise NotOffered("only torch's autograd is followed through a state")
        if tokens.shape[1] < 3:
            raise OutOfRange("the rows are too short to split")
        with _for_inference_if_it_raises():
            run = _Run(learner, tokens, by_forward=bool(equations and not equations.two_forms))
            run.play(thorough=not is_dear(weights))
            if equations and equations.recurrent_function:
                run.require_derivative(*equations.recurrent_function(config, weights, tokens), seed)

    return model_check(subject, holds, _LONG)


@contextlib.contextmanager
def _for_inference_if_it_raises() -> Iterator[None]:
    """The contract lets `extend` update its state in place, which autograd may refuse."""
    try:
        yield
    except Raised as error:
        raise NotOffered(f"it gives no gradients through its state: {error}") from None


class _Run:
    """The plain pass is `forward`, or one call of `extend` where that computes something else."""

    def __init__(self, learner: ModelLearner, tokens: Array, by_forward: bool) -> None:
        assert learner.loop
        self._learner, self._loop, self._tokens = learner, learner.loop, tokens
        self._inputs = {"tokens": tokens}
        self._loop.alter("train")
        whole = self._loop.forward("extend", tokens, self._start(self._loop))
        if not whole.has_graph:
            raise NotOffered("its `extend` gives no gradients")
        batch = learner.batch(self._inputs, whole.results[:1])
        self._cotangent = np.asarray(batch.cotangents[0])
        in_one_call = self._outcome([(whole, [self._cotangent, None])], whole.results[0])

        @functools.cache
        def by_extend(sample: int) -> Outcome:
            if not sample:
                return in_one_call
            loop = Loop(learner.trial, learner.twin(sample))
            recorded = loop.forward("extend", tokens, self._start(loop))
            (gradients,) = loop.backward((recorded, [self._cotangent, None]))
            return learner.outcome(self._inputs, recorded.results, gradients)

        self._plain = batch.plain if by_forward else by_extend
        with situation("against `forward`, through one call of `extend`"):
            require_like(learner.trial, in_one_call, self._plain)

    def require_derivative(
        self, equation: Callable[[Weights], Array], at: Weights, seed: int
    ) -> None:
        def backward(cotangents: Cotangents, layout: str) -> Weights:
            recorded = self._loop.forward("extend", self._tokens, self._start(self._loop))
            (found,) = self._loop.backward((recorded, [*cotangents, None]), whole=True)
            return {n: 0 * at[n] if x is None else x for n, x in found.items() if n in at}

        self._learner.freeze(())
        with situation("through one call of `extend`"):
            require_gradients(
                self._learner.trial, backward, equation, at, seed, [list(at)], strided=False
            )

    def play(self, thorough: bool) -> None:
        learner, length = self._learner, self._tokens.shape[1]
        lengths = [(length - 1) // 2, 1, length // 2]
        self._in_calls(lengths)
        if learner.model.has("select"):
            self._with_select(lengths[0])
        if learner.model.has("extend_padded"):
            self._with_pads()
        if not thorough:
            return
        self._in_calls([1, length - 1], separately=True)
        self._forked(lengths[0])
        self._truncated(lengths[0])
        if length < _LONG:
            self._in_calls([1] * length)
            variables = learner.variables(self._inputs)
            variables = {n: x for n, x in variables.items() if gradient_of(n, x) in self._plain(0)}
            for frozen in frozen_sets(variables, (), learner.rng, False)[:_FROZEN_SETS]:
                learner.freeze(frozen)
                with situation(described(variables, frozen)):
                    self._in_calls(lengths, frozen=frozen)

    def _in_calls(
        self, lengths: Sequence[int], separately: bool = False, frozen: Sequence[str] = ()
    ) -> None:
        how = ", each with a backward pass of its own" if separately else ""
        with situation(f"through calls of `extend` on {list(lengths)} tokens{how}"):
            state, losses = self._start(self._loop), Losses()
            for span in spans(lengths):
                state = self._extend(losses, state, self._tokens[:, span], self._cotangent[:, span])
            logits = np.concatenate([recorded.results[0] for recorded, _ in losses], axis=1)
            self._require(self._outcome(losses, logits, separately, frozen))

    def _forked(self, cut: int) -> None:
        with situation("with one state continued twice"):
            losses, (tokens, cotangent) = Losses(), (self._tokens, self._cotangent)
            saved = self._extend(
                losses, self._start(self._loop), tokens[:, :cut], cotangent[:, :cut]
            )
            for share in (2, -1):
                if (
                    self._extend(losses, saved, tokens[:, cut:], share * cotangent[:, cut:])
                    == saved
                ):
                    return  # it has announced an update in place
            self._require(self._outcome(losses))

    def _truncated(self, cut: int) -> None:
        """Whole rows have no such gradient to compare with, but there must be one."""
        with situation("on a state that was made without gradients"):
            state, tokens = self._start(self._loop), self._tokens
            head = self._loop.forward("extend", tokens[:, :cut], state, manner="no_grad")
            rest = self._loop.forward("extend", tokens[:, cut:], head.results[1])
            self._learner.trial.require(rest.has_graph, "`extend` records no graph")
            logits = np.concatenate([head.results[0], rest.results[0]], axis=1)
            self._require(self._learner.outcome(self._inputs, [logits], {}))

    def _with_select(self, cut: int) -> None:
        """A row that is taken twice has half of its loss in each."""
        tokens, cotangent, count = self._tokens, self._cotangent, len(self._tokens)
        repeated = [count - 1] if self._learner.trial.supports("B", count + 1) else []
        rows = np.array([*range(count - 1, -1, -1), *repeated])
        shares = (1 / np.bincount(rows)[rows])[:, None, None]
        with situation(f"through `select` of the rows {rows.tolist()}"):
            losses = Losses()
            state = self._extend(
                losses, self._start(self._loop), tokens[:, :cut], cotangent[:, :cut]
            )
            (state,) = self._loop.forward("select", state, rows).results
            self._extend(losses, state, tokens[rows, cut:], shares * cotangent[rows, cut:])
            self._require(self._outcome(losses))

    def _with_pads(self) -> None:
        """Each row is cut at a place of its own, and has pads on both sides in both calls."""
        count, length = self._tokens.shape
        cuts, places = 1 + np.arange(count)[:, None] % (length - 1), np.arange(length + 2) - 1
        with situation("through two calls of `extend_padded`"):
            state, losses = self._start(self._loop), Losses()
            for mask in ((places >= 0) & (places < cuts), (places >= cuts) & (places < length)):
                tokens = np.pad(self._tokens, [(0, 0), (1, 1)], "edge")
                cotangent = np.pad(self._cotangent, [(0, 0), (1, 1), (0, 0)]) * mask[..., None]
                recorded = self._loop.forward("extend_padded", tokens, mask, state)
                if not recorded.has_graph:
                    raise NotOffered("its `extend_padded` gives no gradients")
                losses.append((recorded, [cotangent, None]))
                state = recorded.results[1]
            self._require(self._outcome(losses))

    def _start(self, loop: Loop) -> Handle:
        loop.drop_passes()
        return loop.forward("init_state", len(self._tokens)).results[0]

    def _extend(self, losses: Losses, state: Handle, tokens: Array, cotangent: Array) -> Handle:
        losses.append((self._loop.forward("extend", tokens, state), [cotangent, None]))
        return losses[-1][0].results[1]

    def _outcome(
        self,
        losses: Losses,
        logits: Array | None = None,
        separately: bool = False,
        frozen: Sequence[str] = (),
    ) -> Outcome:
        if separately:
            for number, loss in enumerate(losses):
                found = self._loop.backward(loss, manner="retain_graph", accumulate=number > 0)
        else:
            found = self._loop.backward(*losses)
        gradients = {name: x for name, x in found[0].items() if name not in frozen}
        return self._learner.outcome(self._inputs, [] if logits is None else [logits], gradients)

    def _require(self, found: Outcome) -> None:
        require_like(self._learner.trial, found, self._plain)
