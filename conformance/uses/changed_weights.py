"""The check of `model.changed-weights`. One model goes back and forth between sets of weights."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from seqconform.conformance.checks.check import Check
from seqconform.conformance.checks.loop import Loop
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import Rng
from seqconform.conformance.common.language_model import AXES
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.numerics.precision import stored
from seqconform.conformance.uses.learner import ModelLearner, situation, trained, twins
from seqconform.conformance.uses.own_results import Outcome, Quantity, require_like, shrunk
from seqconform.conformance.uses.subject import Subject
from seqconform.conformance.uses.training import chosen, is_dear, model_check
from seqconform.conformance.uses.training_run import Scenario
from seqconform.conformance.worker.weight_changes import WEIGHT_CHANGES
from seqconform.spec.tensor import Array, Weights

_PLAIN, _STRIDED = "p.copy_", "p.data = a transposed view"
_MODES = ("train", "eval")
_GRADIENT_TURNS = 3  # odd, so that a dear model's gradients are those of each set in turn


class _Step(NamedTuple):
    """The modes that are set before the weights change, and after."""

    change: str
    before: Sequence[str] = ()
    after: Sequence[str] = ()

    def __str__(self) -> str:
        calls = [*self.before, f"new weights by {self.change}", *self.after]
        words = {each: f"{each}()" for each in _MODES}
        return f"after {', then '.join(words.get(each, each) for each in calls)}"


_SWITCHES = (
    _Step(_PLAIN, ["train"], ["eval"]),
    _Step(_PLAIN, ["eval"], ["train"]),
    _Step("p.data.add_"),
    _Step(_PLAIN, ["train"], ["eval", "eval"]),
    _Step(_PLAIN, ["train", "eval"]),
    _Step(_PLAIN, [], ["train", "train", "eval"]),
)


def of_a_model(subject: Subject) -> Check:
    def holds(
        trial: Trial,
        config: Config,
        weights: Weights,
        tokens: Array,
        seed: int,
        part: int | None = None,
    ) -> None:
        trial.require_feature("training", "only a torch model has these ways to change")
        thorough = not is_dear(weights)
        run = _Run(ModelLearner(trial, config, weights, seed), tokens, thorough)
        steps = [_Step(change) for change in WEIGHT_CHANGES if change not in (_PLAIN, _STRIDED)]
        scenarios: list[Scenario] = [
            run.with_a_few_changed,
            *(functools.partial(run.change, each) for each in steps),
            *(functools.partial(run.change, x) for x in _SWITCHES[: 6 if thorough else 4]),
            *(run.while_frozen, run.with_lent_weights, run.with_a_copy, run.with_strided_weights),
        ]
        for scenario in chosen(scenarios, weights, part):
            scenario()

    return model_check(subject, holds)


def _weight_sets(model: Model, rng: Rng) -> list[Weights]:
    """Its own; a set in which every value differs; and one in which some values of a few do."""
    own, seed = trained(model, model.weights), int(rng.integers(2**31))
    moved = stored({name: shrunk(array, 0.4, seed) for name, array in own.items()})
    tied = {name for n, x in model.layout.items() if x.tied_to for name in (n, x.tied_to)}
    inner = [name for name in list(own)[1:-1] if name not in tied]
    few = {
        name: moved[name].copy() for name in rng.permutation(inner)[: len(inner) // 2 + 1].tolist()
    }
    for name, array in few.items():
        array.flat[::2], array.flat[-1] = own[name].flat[::2], own[name].flat[-1]
    return [own, moved, own | few]


class _Run:
    def __init__(self, learner: ModelLearner, tokens: Array, thorough: bool) -> None:
        self._learner, self._trial, self._tokens = learner, learner.trial, tokens
        self._loop, self._thorough = Loop(learner.trial, learner.model), thorough
        self._current, self._looks, self._all_frozen = 0, 0, False
        model = learner.model
        self._loop.alter("eval")
        self._sets = _weight_sets(model, learner.rng)
        logits = self._loop.forward("forward", tokens, manner="no_grad").results
        self._cotangents = learner.batch({}, logits).cotangents
        self._expected = [self._of_new_models({**model.weights, **each}) for each in self._sets]
        with situation("after eval()"):
            self._require(self._loop, self._current)

    def _of_new_models(self, weights: Weights) -> Callable[[int], Outcome]:
        twin = twins(self._trial, self._learner.model, weights)
        return functools.cache(
            lambda sample: self._look(Loop(self._trial, twin(sample)), "no_grad", True)
        )

    def change(self, step: _Step) -> None:
        with situation(str(step)):
            self._switch(step.before)
            self._current ^= 1
            applied = self._loop.alter(step.change, self._sets[self._current])
            self._switch(step.after)
            if applied:
                self._require(self._loop, self._current)

    def with_a_few_changed(self) -> None:
        """A cache may watch only some tensors, or some values of each. This comes first."""
        few = [name for name, each in self._sets[2].items() if each is not self._sets[0][name]]
        changes = ("p.data.add_", "new Parameter objects", "p.data = new", _PLAIN)
        for turn, change in enumerate(changes[: 4 if self._thorough else 2]):
            which = 0 if turn % 2 else 2
            with situation(f"after new values for a few weights, by {change}"):
                self._loop.alter(change, {name: self._sets[which][name] for name in few})
                self._require(self._loop, which)

    def while_frozen(self) -> None:
        """A base model under LoRA is frozen, and a loader changes it all the same."""
        with situation("with all weights frozen"):
            self._learner.freeze(list(self._sets[0]))
            self._all_frozen = True
            self._require(self._loop, self._current)
            self.change(_Step("load_state_dict"))
            self._learner.freeze(())
            self._all_frozen = False

    def with_lent_weights(self) -> None:
        with situation("with other weights in torch.func.functional_call"):
            if not self._loop.alter("functional_call", self._sets[1 - self._current]):
                return
            self._require(self._loop, 1 - self._current, gradients=True)
        with situation("after torch.func.functional_call has returned"):
            self._loop.alter("freeze")
            self._require(self._loop, self._current)

    def with_a_copy(self) -> None:
        """As a moving average of the weights is kept."""
        if copy := self._loop.alter("deepcopy"):
            with situation("in a deep copy that has been given other weights"):
                copy.alter(_PLAIN, self._sets[1 - self._current])
                self._require(copy, 1 - self._current, gradients=True)
            with situation("after its deep copy has been given other weights"):
                self._require(self._loop, self._current)

    def with_strided_weights(self) -> None:
        if "views" in self._trial.adapter.features:
            with situation("on weights that are not contiguous", may_refuse=True):
                self.change(_Step(_STRIDED))

    def _switch(self, modes: Sequence[str]) -> None:
        for mode in modes:
            self._loop.alter(mode)

    def _require(self, loop: Loop, which: int, gradients: bool = False) -> None:
        gradients |= self._thorough or self._looks % _GRADIENT_TURNS == 0
        manner = "inference_mode" if self._looks % 4 == 3 else "no_grad"
        self._looks += 1
        found = self._look(loop, manner, gradients and not self._all_frozen)
        require_like(self._trial, found, self._expected[which])

    def _look(self, loop: Loop, manner: str, gradients: bool) -> Outcome:
        """The logits by each route, and the gradients. Whatever the model packs is packed anew."""
        assert loop.model
        tokens, found = self._tokens, {}
        loop.drop_passes()
        (found["a logit"],) = loop.forward("forward", tokens, manner=manner).results
        (state,) = loop.forward("init_state", len(tokens), manner=manner).results
        if loop.model.has("extend") and tokens.shape[1] > 1:
            prompt = loop.forward("extend", tokens[:, :-1], state, manner=manner)
            found["a logit of `extend`"], state = prompt.results
            tokens = tokens[:, -1:]
        stepped = []
        for token in np.split(tokens, tokens.shape[1], axis=1):
            logits, state = loop.forward("step", token, state, manner=manner).results
            stepped.append(logits)
        found["a stepped logit"] = np.concatenate(stepped, axis=1)
        outcome = {name: Quantity(logits, None, AXES) for name, logits in found.items()}
        if not (gradients and self._learner.loop):
            return outcome
        recorded = loop.forward("forward", self._tokens)
        (slopes,) = loop.backward((recorded, self._cotangents))
        outcome["a logit in training"] = Quantity(recorded.results[0], None, AXES)
        return {**outcome, **self._learner.outcome({}, (), slopes)}
