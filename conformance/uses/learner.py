"""A kernel or a model as a training loop sees it: variables, batches, and a plain pass."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqconform.conformance.checks.loop import Cotangents, Loop, Recorded
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import normal
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.part import Inputs, as_tuple
from seqconform.conformance.core.errors import (
    Declined,
    NotFinite,
    NotOffered,
    OutOfRange,
    Raised,
    Violation,
)
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.uses.own_results import Expected, Outcome, Quantity, jostled
from seqconform.conformance.worker.training import thinned
from seqconform.conformance.worker.wire import map_leaves
from seqconform.spec.operation import Signature
from seqconform.spec.tensor import Array, Weights

_HEADROOM = 16  # a loop adds a few gradients up


@dataclass(frozen=True)
class Batch:
    """The arguments of one call, a loss on its results, and what a plain pass makes of the two."""

    inputs: Inputs
    cotangents: Cotangents
    plain: Expected


@contextlib.contextmanager
def situation(words: str, may_refuse: bool = False) -> Iterator[None]:
    """A failure within is told as "`words`, ...". With `may_refuse`, an exception is none."""
    try:
        yield
    except Raised as error:
        if not may_refuse:
            raise Raised(f"{words}, {error}", error.traceback) from None
    except Declined:
        if not may_refuse:
            raise
    except Violation as error:
        raise type(error)(f"{words}, {error}", error.difference) from None


class Learner(ABC):
    """`loop` is None for code that torch does not differentiate. It gets only whole passes."""

    def __init__(
        self, trial: Trial, signature: Signature, seed: int, untrained: Collection[str] = ()
    ) -> None:
        self.trial, self.signature, self.untrained = trial, signature, untrained
        self.rng = np.random.default_rng([seed, 2])
        self.loop: Loop | None = None

    @abstractmethod
    def variables(self, inputs: Inputs) -> Weights:
        """The arrays that train."""

    @abstractmethod
    def infer(self, inputs: Inputs) -> Sequence[Any]: ...

    @abstractmethod
    def forward(self, inputs: Inputs, frozen: Collection[str] = (), **how: Any) -> Recorded: ...

    @abstractmethod
    def _gradients(self, inputs: Inputs, cotangents: Cotangents, sample: int | None) -> Weights:
        """By one request. Without a `sample`, on the very object that is being trained."""

    def batch(self, inputs: Inputs, results: Sequence[Any]) -> Batch:
        """With a loss of its own on `results`, in which none of them hides another."""
        cotangents = [
            normal(self.rng, result.shape, 1 / np.clip(rms(result), 2.0**-20, 2.0**20))
            if value.kind == "float" and value.name not in self.untrained
            else None
            for value, result in zip(self.signature.outputs, results, strict=True)
        ]
        cotangents = precision.stored(cotangents)

        @functools.cache
        def plain(sample: int) -> Outcome:
            gradients = self._gradients(inputs, cotangents, sample)
            outcome = self.outcome(inputs, self.trial.last_results, map_leaves(thinned, gradients))
            if not sample:
                _require_in_range(outcome)
            return outcome

        return Batch(inputs, cotangents, plain)

    def whole_pass(self, inputs: Inputs, cotangents: Cotangents) -> Outcome:
        if self.loop:
            return self.backward(inputs, self.forward(inputs), cotangents)
        gradients = self._gradients(inputs, cotangents, None)
        return self.outcome(inputs, self.trial.last_results, map_leaves(thinned, gradients))

    def backward(
        self, inputs: Inputs, recorded: Recorded, cotangents: Cotangents, **how: Any
    ) -> Outcome:
        assert self.loop
        (gradients,) = self.loop.backward((recorded, cotangents), **how)
        return self.outcome(inputs, recorded.results, gradients)

    def outcome(
        self, inputs: Inputs, results: Sequence[Any], gradients: Mapping[str, Array | None]
    ) -> Outcome:
        """A gradient of None is one of zeros. There may be no results."""
        found = {
            value.name: Quantity(result, None, " ".join(value.shape))
            for value, result in zip(self.signature.outputs, results, strict=False)
            if value.kind == "float" and value.name not in self.untrained
        }
        for name, variable in self.variables(inputs).items() if gradients else ():
            if name in gradients:
                gradient, some = gradients[name], thinned(variable)
                values = np.zeros_like(some) if gradient is None else gradient
                found[gradient_of(name, variable)] = Quantity(values, rms(some) or 1.0)
        return found


def gradient_of(name: str, variable: Array) -> str:
    whole = thinned(variable).size == variable.size
    return f"the gradient of {name}" if whole else f"a sample of the gradient of {name}"


def _require_in_range(plain: Outcome) -> None:
    declared = precision.current()
    for name, each in plain.items():
        fits = np.abs(each.values).max(initial=0) < declared.largest / _HEADROOM
        if each.unit is not None and not fits:
            if declared.name == "float16" or np.isfinite(each.values).all():
                raise OutOfRange(f"{name} is too large for {declared.name}")
            raise NotFinite(f"in a plain pass, {name} holds a NaN or an infinity")


def require_gradients_offered(trial: Trial) -> None:
    trial.require_feature("gradients", "it has no gradients")
    if trial.adapter.backward is not None and trial.operation.name not in trial.adapter.backward:
        raise NotOffered(f"it has no backward pass for {trial.operation.name}")


class KernelLearner(Learner):
    def __init__(self, trial: Trial, seed: int, untrained: Collection[str]) -> None:
        super().__init__(trial, trial.operation, seed, untrained)
        self.loop = Loop(trial) if trial.operation.name in trial.adapter.autograd else None

    def variables(self, inputs: Inputs) -> Weights:
        found: dict[str, Array] = {}
        for value in self.signature.inputs:
            if value.kind in ("float", "arrays") and value.name not in self.untrained:
                given = inputs[value.name]
                found |= given if value.kind == "arrays" else {value.name: given}
        return {name: x for name, x in found.items() if precision.is_float_array(x) and x.size}

    def moved(self, inputs: Inputs, move: Callable[[Array], Array]) -> Inputs:
        """With `move` applied to each variable."""

        def moved(leaf: Any) -> Any:
            return move(leaf) if precision.is_float_array(leaf) else leaf

        return {n: x if n in self.untrained else map_leaves(moved, x) for n, x in inputs.items()}

    def infer(self, inputs: Inputs) -> Sequence[Any]:
        return as_tuple(self.trial.call(self.trial.operation, *self._arguments(inputs)))

    def forward(self, inputs: Inputs, frozen: Collection[str] = (), **how: Any) -> Recorded:
        assert self.loop
        fixed = [
            inputs[x] if isinstance(inputs[x], dict) else [x] for x in self.untrained if x in inputs
        ]
        names = [*frozen, *(name for each in fixed for name in each)]
        return self.loop.forward("", *self._arguments(inputs), frozen=names, **how)

    def _gradients(self, inputs: Inputs, cotangents: Cotangents, sample: int | None) -> Weights:
        arguments = self._arguments(self.moved(inputs, lambda x: jostled(x, sample or 0)))
        return self.trial.gradients(self.trial.operation, *arguments, cotangents=cotangents)

    def _arguments(self, inputs: Inputs) -> list[Any]:
        return [inputs[value.name] for value in self.signature.inputs]


class ModelLearner(Learner):
    """One model is trained. Plain passes are those of twins, which nothing else is done to."""

    def __init__(self, trial: Trial, config: Config, weights: Weights, seed: int) -> None:
        self.model = trial.model(config, weights)
        super().__init__(trial, self.model.signature("forward"), seed)
        self.model.signature("trainable")
        self.loop = (
            Loop(trial, self.model) if self.model.operation.name in trial.adapter.autograd else None
        )
        self.twin = twins(trial, self.model, weights)
        self._variables = trained(self.model, weights)
        self._frozen: Collection[str] = ()

    def variables(self, inputs: Inputs) -> Weights:
        return self._variables

    def infer(self, inputs: Inputs) -> Sequence[Any]:
        return [self.model.forward(*inputs.values())]

    def renewed(self) -> "ModelLearner":
        return ModelLearner(self.trial, dict(self.model.config), self.model.weights, 0)

    def decode(self, inputs: Inputs, manner: str) -> None:
        """As a loop does that prints a sample now and then."""
        assert self.loop
        (tokens,) = inputs.values()
        if self.model.has("init_state") and self.model.has("step"):
            (state,) = self.loop.forward("init_state", len(tokens), manner=manner).results
            if self.model.has("extend") and tokens.shape[1] > 1:
                state = self.loop.forward("extend", tokens[:, :-1], state, manner=manner).results[1]
            self.loop.forward("step", tokens[:, -1:], state, manner=manner)

    def freeze(self, frozen: Collection[str]) -> None:
        assert self.loop
        if frozen or self._frozen:
            self.loop.alter("freeze", frozen=frozen)
        self._frozen = frozen

    def forward(self, inputs: Inputs, frozen: Collection[str] = (), **how: Any) -> Recorded:
        assert self.loop
        if frozen != self._frozen:
            self.freeze(frozen)
        return self.loop.forward("forward", *inputs.values(), **how)

    def _gradients(self, inputs: Inputs, cotangents: Cotangents, sample: int | None) -> Weights:
        model = self.model if sample is None else self.twin(sample)
        return model.gradients("forward", *inputs.values(), cotangents=cotangents)


def trained(model: Model, weights: Weights) -> dict[str, Array]:
    """Those of `weights` that are parameters, a tied one under both of its names."""
    fixed = {name for name, each in model.layout.items() if each.role != "parameter"}
    return {n: x for n, x in weights.items() if precision.is_float_array(x) and n not in fixed}


def twins(trial: Trial, model: Model, weights: Weights) -> Callable[[int], Model]:
    """By sample, a new model like `model` with these weights, jostled."""

    @functools.cache
    def twin(sample: int) -> Model:
        moved = {
            name: jostled(x, sample, chooses=True) for name, x in trained(model, weights).items()
        }
        return trial.model(model.config, {**weights, **moved})

    return twin
