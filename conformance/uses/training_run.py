"""What a training loop does with a kernel or a model. Each scenario must give the plain pass."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from seqconform.conformance.checks.loop import Cotangents, Recorded
from seqconform.conformance.common.gradients import STRIDED
from seqconform.conformance.common.part import Inputs
from seqconform.conformance.core.errors import Declined, Misfit, NotFinite, OutOfRange, Raised
from seqconform.conformance.numerics import precision
from seqconform.conformance.uses.frozen_sets import described, frozen_sets
from seqconform.conformance.uses.learner import Batch, Learner, ModelLearner, gradient_of, situation
from seqconform.conformance.uses.own_results import Outcome, added, require_like, total
from seqconform.spec.tensor import Array

Scenario: TypeAlias = Callable[[], None]

_INCOMING_EXPONENTS = (24, -32)  # a scaled loss makes its largest gradient about 2 to these
_LIVE_PASSES = 9  # more than a ring of eight buffers holds
_IMPLIED = "donated buffers"  # torch.compile's own reason for refusing a second backward pass
_FIRST_CALLS = ("under autocast", "decoding in inference mode", "with all frozen", "shorter")
_MANNERS = {
    "checkpoint": "under activation checkpointing",
    "reentrant checkpoint": "under reentrant activation checkpointing",
    "offloaded": "with the saved tensors offloaded and brought back",
    "computed inputs": "on inputs that are the results of other operations",
}


class TrainingRun:
    """`inputs` are those of three steps: the first two have one shape, and the third may differ.

    Code that is dear to run is not taken through the `thorough` parts.
    """

    def __init__(self, learner: Learner, inputs: Sequence[Inputs], thorough: bool) -> None:
        self._learner, self._thorough, self._rng = learner, thorough, learner.rng
        self._loop: Any = learner.loop
        self._is_model = bool(learner.trial.operation.methods)
        first, second, resized = inputs
        # Whatever is cached at a first call, or for a longer row, is now cached by an evaluation.
        with situation("in an evaluation before any training"):
            results = [self._evaluate(each, "inference_mode") for each in (resized, first)]
            if self._loop:
                with contextlib.suppress(Declined, Misfit, Raised):  # only its traces are judged
                    self._evaluate(first, "autocast")
        self.resized, self.first = map(learner.batch, (resized, first), results)
        self.second, self.other_loss = (learner.batch(x, results[1]) for x in (second, first))
        self._results = results[1]
        self.first.plain(0)
        with situation("against a training pass, in an evaluation"):
            self._require(learner.outcome(first, results[1], {}), self.first)

    @property
    def scenarios(self) -> list[Scenario]:
        """In a drawn order, since code may settle on a plan at its first training pass."""
        found = [self.scaled_loss, self.partial_losses, self.skipped_step]
        if self._loop:
            found += [self.frozen, self.kept_graph, self.several_passes, self.accumulation]
            found += [self.manners, self.changes_in_place]
            found += (
                [self.first_calls]
                if self._is_model
                else [self.updated_inputs, self.shared_tensors, self.views]
            )
        return [found[index] for index in self._rng.permutation(len(found))]

    @property
    def scenarios_of_graphs(self) -> list[Scenario]:
        """Those on what a pass saves and whether it records, which a chunked path does anew."""
        of_a_loop = [self.frozen, self.kept_graph, self.several_passes] if self._loop else []
        return [*of_a_loop, self.partial_losses]

    def frozen(self) -> None:
        learner, (inputs, cotangents) = self._learner, _call(self.first)
        variables = learner.variables(inputs)
        plain = self.first.plain(0)
        variables = {n: x for n, x in variables.items() if gradient_of(n, x) in plain}
        arguments = [name for name in variables if name in inputs]
        for frozen in frozen_sets(variables, arguments, self._rng, self._thorough):
            with self._scene(described(variables, frozen)):
                recorded = learner.forward(inputs, frozen)
                (gradients,) = self._loop.backward((recorded, cotangents))
                for name in frozen:
                    none = gradients.pop(name, None) is None
                    learner.trial.require(none, f"{name} gets a gradient")
                self._require(learner.outcome(inputs, recorded.results, gradients), self.first)

    def kept_graph(self) -> None:
        recorded = None
        passes = {"first": self.first, "second": self.other_loss, "third": self.first}
        for number, (nth, batch) in enumerate(list(passes.items())[: 2 + self._thorough]):
            try:
                with self._scene(f"in the {nth} backward pass through a kept graph", not number):
                    recorded = recorded or self._forward(batch)
                    self._require(self._backward(batch, recorded, manner="retain_graph"), batch)
            except Raised as error:
                if _IMPLIED not in str(error):
                    raise
                return

    def several_passes(self) -> None:
        """The backward passes come neither in the order of the forward ones, nor against it."""
        batches = [self.first, self.resized, self.second]
        if self._thorough:
            batches += itertools.islice(itertools.cycle(batches[::-1]), _LIVE_PASSES - 3)
        with self._scene("with other forward passes before the backward one"):
            recorded = list(map(self._forward, batches))
            for manner in ("no_grad", "inference_mode")[: 1 + self._thorough]:
                evaluated = self._evaluate(self.second.inputs, manner)
            if isinstance(self._learner, ModelLearner):
                self._learner.decode(self.second.inputs, "no_grad")
            order = [0, 2, 1, *range(len(batches) - 1, 2, -1)]
            found = {n: self._backward(batches[n], recorded[n]) for n in order}
            for number, outcome in found.items():
                self._require(outcome, batches[number])
        with self._scene("in an evaluation between a forward and a backward pass"):
            self._require(self._learner.outcome({}, evaluated, {}), self.second)
        with self._scene("with one backward pass for two forward ones"):
            pair = (self.first, self.second)
            gradients = self._loop.backward(*[(self._forward(x), x.cotangents) for x in pair])
            for batch, own in zip(pair, gradients, strict=True):
                summed = pair if self._is_model else [batch]  # a model's passes share their weights
                self._require(self._learner.outcome(batch.inputs, (), own), *summed)

    def accumulation(self) -> None:
        later = [self.second] if self._is_model else [self.other_loss]
        later += [self.first, self.other_loss] if self._thorough else []
        with self._scene("with gradients accumulated over several steps"):
            recorded = self._forward(self.first)
            found = self._backward(self.first, recorded)
            for batch in later:
                again = self._forward(batch, reuse=None if self._is_model else recorded.number)
                found = self._backward(batch, again, accumulate=True)
            self._require(found, self.first, *later)

    def manners(self) -> None:
        for manner in list(_MANNERS)[: 4 if self._thorough else 2]:
            with self._scene(_MANNERS[manner]):
                self._require(self._step(self.first, manner=manner), self.first)
        # A model that checkpoints itself in the reentrant way refuses these two, as torch says.
        for manner in ("autograd.grad", "create_graph")[: 1 + self._thorough]:
            with self._scene(f"with {manner}", may_refuse=True):
                for batch in (self.first, self.second)[: 1 + self._thorough]:
                    self._require(self._backward(batch, self._forward(batch), manner=manner), batch)

    def changes_in_place(self) -> None:
        """Autograd raises if it has saved such a tensor. Code that hides one from it goes wrong."""
        for which in ["results"] if self._is_model else ["results", "inputs"]:
            words = f"with its {which} changed in place before the backward pass, and no error"
            with self._scene(words, may_refuse=True):
                recorded = self._forward(self.first)
                self._require(self._backward(self.first, recorded, overwrite=which), self.first)

    def first_calls(self) -> None:
        """A new model for each, since tables and plans are made at the very first call."""
        assert isinstance(self._learner, ModelLearner)
        inputs, cotangents = _call(self.first)
        for first_call in _FIRST_CALLS[: 4 if self._thorough else 2]:
            with self._scene(f"after a first call that was {first_call}"):
                learner = self._learner.renewed()
                if first_call == _FIRST_CALLS[0]:
                    with contextlib.suppress(Declined, Misfit, Raised):
                        learner.forward(inputs, manner="autocast")
                elif first_call == _FIRST_CALLS[1]:
                    learner.decode(inputs, "inference_mode")
                elif first_call == _FIRST_CALLS[2]:
                    learner.forward(inputs, list(learner.variables(inputs)))
                else:
                    learner.forward(self.resized.inputs)
                self._require(learner.whole_pass(inputs, cotangents), self.first)

    def updated_inputs(self) -> None:
        """A kernel's weights are arguments, which an optimiser updates where they lie."""
        with self._scene("on the same tensors, with new values written through `.data`"):
            earlier = self._forward(self.first, manner="no_grad").number
            evaluated = self._forward(self.second, manner="no_grad", reuse=earlier).results
            self._require(self._learner.outcome({}, evaluated, {}), self.second)
            for batch in (self.first, self.second):
                self._require(self._step(batch, reuse=earlier), batch)

    def shared_tensors(self) -> None:
        learner, inputs = self._learner, self.first.inputs
        floats = [x for x in learner.signature.inputs if x.name in learner.variables(inputs)]
        for one, other in itertools.pairwise(floats):
            if (inputs[one.name].shape, one.wide) != (inputs[other.name].shape, other.wide):
                continue
            names = [other.name, one.name]
            batch = learner.batch(inputs | {one.name: inputs[other.name]}, self._results)
            if not _is_valid(batch):
                continue
            both = [gradient_of(name, inputs[name]) for name in names]

            def joint(sample: int, batch: Batch = batch, both: list[str] = both) -> Outcome:
                plain = batch.plain(sample)
                return {**plain, **dict.fromkeys(both, added(*(plain[name] for name in both)))}

            with self._scene(f"with one tensor as both {one.name} and {other.name}"):
                require_like(learner.trial, self._step(batch, same=names), joint)

    def views(self) -> None:
        """Code that refuses views fails the clause on those."""
        learner = self._learner
        if "views" not in learner.trial.adapter.features:
            return
        for layout in STRIDED:
            with self._scene(f"on views that are not contiguous ({layout})", may_refuse=True):
                self._require(self._step(self.first, layout=layout), self.first)
        inputs = self.first.inputs  # a learned initial state is expanded over the rows
        alike = {
            value.name: np.repeat(inputs[value.name][:1], len(inputs[value.name]), axis=0)
            for value in learner.signature.inputs
            if value.kind == "float" and value.shape[:1] == ("B",)
        }
        if alike and _is_valid(batch := learner.batch(inputs | alike, self._results)):
            with self._scene("on inputs that are expanded over the rows", may_refuse=True):
                self._require(self._step(batch, layout="expanded"), batch)

    def scaled_loss(self) -> None:
        """By powers of two, which change no rounding. float16 has no room for that."""
        inputs, cotangents = _call(self.first)
        incoming = max(np.abs(each).max(initial=0) for each in cotangents if each is not None)
        outgoing = max(
            (np.abs(x.values).max() for x in total(self.first.plain(0)).values()), default=0
        )
        if precision.current().name == "float16" or not 2.0**-40 < outgoing / incoming < 2.0**40:
            return
        for exponent in _INCOMING_EXPONENTS:
            scale = 2.0 ** (exponent - round(math.log2(incoming)))
            with self._scene(f"with the loss scaled by 2^{np.log2(scale):.0f} and then back"):
                found = self._learner.whole_pass(
                    inputs, _each(cotangents, lambda c, s=scale: c * s)
                )
                undone = {n: x._replace(values=x.values / scale) for n, x in total(found).items()}
                self._require(undone, self.first)

    def partial_losses(self) -> None:
        """A gradient is linear in the loss, so those of its two parts must add up."""
        inputs, cotangents = _call(self.first)
        for words, part in self._parts_of_the_loss():
            rest = [c if p is None else c - p for c, p in zip(cotangents, part, strict=True)]
            rest = [c if c is not None and c.any() else None for c in rest]
            if all(any(each is not None for each in loss) for loss in (part, rest)):
                with self._scene(f"with a loss {words} and then on the rest"):
                    found = [self._learner.whole_pass(inputs, each) for each in (part, rest)]
                    self._require(total(*found), self.first)

    def _parts_of_the_loss(self) -> Iterator[tuple[str, Cotangents]]:
        cotangents, outputs = self.first.cotangents, self._learner.signature.outputs

        def masked(axis: str, kept: Callable[[int], Array]) -> Cotangents:
            def mask(shape: tuple[str, ...], cotangent: Array) -> Array:
                if axis not in shape:
                    return cotangent if axis == "T" else 0 * cotangent
                moved = np.moveaxis(cotangent, shape.index(axis), -1)
                return np.moveaxis(moved * kept(moved.shape[-1]), -1, shape.index(axis))

            pairs = zip(outputs, cotangents, strict=True)
            return [c if c is None else mask(value.shape, c) for value, c in pairs]

        yield "on the last token", masked("T", lambda n: np.arange(n) == n - 1)
        if self._thorough:
            last = zip(outputs, masked("T", lambda n: np.arange(n) == n - 1), strict=True)
            if any("T" not in value.shape for value in outputs):  # as after a masked prompt
                yield "on the last token alone", [c if "T" in x.shape else None for x, c in last]
            yield "on some tokens", masked("T", lambda n: np.arange(n) % 3 == 1)
            yield "on the last row", masked("B", lambda n: np.arange(n) == n - 1)
            yield "of zeros", _each(cotangents, np.zeros_like)
            yield "on one result", [c if n == 0 else None for n, c in enumerate(cotangents)]

    def skipped_step(self) -> None:
        """A loss scaler looks for such gradients, skips the step and goes on."""
        learner, (inputs, cotangents) = self._learner, _call(self.first)
        trial, gave_nan = learner.trial, learner.trial.gave_nan
        flowing = any(x.values.any() for x in total(self.first.plain(0)).values())
        with self._scene("with an infinite incoming gradient", may_refuse=True):
            found = total(learner.whole_pass(inputs, _each(cotangents, lambda c: c + np.inf)))
            trial.gave_nan = gave_nan
            finite = all(np.isfinite(each.values).all() for each in found.values())
            trial.require(not (flowing and finite), "every gradient is finite, which hides it")
        if arguments := [name for name in learner.variables(inputs) if name in inputs]:
            with self._scene("on inputs of NaN", may_refuse=True):
                learner.whole_pass(inputs | {x: inputs[x] * np.nan for x in arguments}, cotangents)
        trial.gave_nan = gave_nan
        with self._scene("after a step with NaN gradients"):
            self._require(learner.whole_pass(inputs, cotangents), self.first)

    @contextlib.contextmanager
    def _scene(self, words: str, fresh: bool = True, may_refuse: bool = False) -> Iterator[None]:
        if self._loop and fresh:
            self._loop.drop_passes()
        with situation(words, may_refuse):
            yield

    def _evaluate(self, inputs: Inputs, manner: str) -> Sequence[Any]:
        if not self._loop:
            return self._learner.infer(inputs)
        if not self._is_model:
            return self._learner.forward(inputs, manner=manner).results
        self._loop.alter("eval")
        try:
            return self._learner.forward(inputs, manner=manner).results
        finally:
            self._loop.alter("train")

    def _forward(self, batch: Batch, **how: Any) -> Recorded:
        return self._learner.forward(batch.inputs, **how)

    def _backward(self, batch: Batch, recorded: Recorded, **how: Any) -> Outcome:
        return self._learner.backward(batch.inputs, recorded, batch.cotangents, **how)

    def _step(self, batch: Batch, **how: Any) -> Outcome:
        return self._backward(batch, self._forward(batch, **how))

    def _require(self, found: Outcome, *batches: Batch) -> None:
        """The outcome of one batch, or the gradients of several together."""

        def summed(sample: int) -> Outcome:
            return total(*(batch.plain(sample) for batch in batches))

        require_like(self._learner.trial, found, summed if batches[1:] else batches[0].plain)


def _call(batch: Batch) -> tuple[Inputs, Cotangents]:
    return batch.inputs, batch.cotangents


def _each(cotangents: Cotangents, change: Callable[..., Array]) -> Cotangents:
    return [None if each is None else change(each) for each in cotangents]


def _is_valid(batch: Batch) -> bool:
    """One argument's values may lie outside the range of another."""
    try:
        return all(np.isfinite(each.values).all() for each in batch.plain(0).values())
    except (Declined, NotFinite, OutOfRange, Raised):
        return False
