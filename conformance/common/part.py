"""An operation with its equation, and the properties that any such part must have."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import spans
from seqconform.conformance.common.effects import has_moved
from seqconform.conformance.common.gradients import require_gradients
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.numerics.oracle import Oracle, widened
from seqconform.conformance.numerics.precision import declared, stored
from seqconform.conformance.numerics.running_sums import with_running_sums
from seqconform.conformance.worker.wire import leaves
from seqconform.spec.operation import Operation
from seqconform.spec.tensor import Array, Weights

Inputs: TypeAlias = dict[str, Any]
"""An operation's arguments, by name."""

_CLEARLY = 0.1  # inputs that move the equation's result by this share of it must move any result


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


@dataclass(frozen=True)
class Part:
    operation: Operation
    equation: Callable[..., Any]  # with the operation's arguments and results
    untrained: tuple[str, ...] = ()  # the arguments and results that need carry no gradient
    chosen: tuple[str, ...] = ()  # the results that may rightly differ at a near-tie
    is_random: Callable[[Inputs], bool] = lambda inputs: False  # whether no one result is right
    unused: Callable[[Inputs], Collection[str]] = lambda inputs: ()  # arguments that it may ignore

    def __post_init__(self) -> None:
        object.__setattr__(self, "equation", with_running_sums(self.operation, self.equation))

    @property
    def determined(self) -> list[str]:
        return [value.name for value in self.operation.outputs if value.name not in self.chosen]

    def arguments(self, inputs: Inputs) -> list[Any]:
        return [inputs[value.name] for value in self.operation.inputs]

    def call(self, trial: Trial, inputs: Inputs, **replaced: Any) -> Any:
        return trial.call(self.operation, *self.arguments(inputs | replaced))

    def oracle(self, inputs: Inputs, **replaced: Any) -> Oracle:
        """Index it for one of several results."""
        return Oracle(lambda named: self.equation(*self.arguments(named)), inputs | replaced)

    def require_results(
        self, trial: Trial, results: Any, oracle: Oracle, only: Collection[str] = (), when: str = ""
    ) -> None:
        """Compare each result, or those named in `only`. Integers must be equal."""
        results, several = as_tuple(results), oracle.map(leaves)
        for index, value in enumerate(self.operation.outputs):
            if only and value.name not in only:
                continue
            what, axes = when + value.name, " ".join(value.shape)
            if value.kind == "float":
                trial.close(what, results[index], several[index], axes)
            else:
                trial.same(what, results[index], several[index].exact, axes)

    def require_equation(self, trial: Trial, inputs: Inputs, only: Collection[str] = ()) -> None:
        self.require_results(trial, self.call(trial, inputs), self.oracle(inputs), only)

    def require_float32_accuracy(self, trial: Trial, inputs: Inputs, result: str) -> None:
        """One result, within float32's limit whatever the run's precision."""
        inputs, index = stored(inputs), [x.name for x in self.operation.outputs].index(result)
        found, axes = as_tuple(self.call(trial, inputs))[index], self.operation.outputs[index].shape
        with declared("float32"):
            # As a copy it is no vector, which would have the limit of the run's precision.
            oracle = self.oracle(inputs).map(leaves)[index]
            trial.close(result, found.copy(), oracle, " ".join(axes))

    def require_views(self, trial: Trial, inputs: Inputs, layout: str) -> None:
        trial.require_feature("views", "it takes only contiguous arrays")
        contiguous = self.call(trial, inputs)  # first, so that only a refusal of views is excused
        found = trial.call_on_views(self.operation, *self.arguments(inputs), layout=layout)
        what = f"against that of contiguous arrays, the {{}} of views ({layout})"
        self._require_alike(trial, inputs, what, as_tuple(found), as_tuple(contiguous))

    def require_gradients(
        self,
        trial: Trial,
        inputs: Inputs,
        seed: int,
        loss_on: Collection[str] = (),
        meanwhile: Inputs | None = None,
        groups: Iterable[Sequence[str]] | None = None,
        rung: Sizes | None = None,
    ) -> None:
        """In each float array and each array of a dict, for a loss on the named results or on all.

        `meanwhile` holds the inputs of a second call, made before the first one's backward pass.
        """
        inputs = widened(stored(inputs))
        untrained = {*self.untrained, *self.unused(inputs)}
        trained = [value for value in self.operation.inputs if value.name not in untrained]
        dicts = [value.name for value in trained if value.kind == "arrays"]
        floats = [value.name for value in trained if value.kind == "float"]
        at = {name: inputs[name] for name in floats}
        at |= {name: array for each in dicts for name, array in inputs[each].items()}
        results = [each.name for each in self.operation.outputs if each.kind == "float"]
        loss_on = loss_on or set(results) - set(self.untrained)

        def equation(point: Weights) -> Any:
            moved = {each: {name: point[name] for name in inputs[each]} for each in dicts}
            return self.equation(*self.arguments({**inputs, **point, **moved}))

        oracle = self.oracle(inputs)

        def backward(cotangents: list[Array | None], layout: str) -> Mapping[str, Array]:
            other = self.arguments(meanwhile) if meanwhile else ()
            found = trial.gradients(
                self.operation,
                *self.arguments(inputs),
                cotangents=cotangents,
                meanwhile=other,
                layout=layout,
            )
            # Training may take another path than inference, so its results are judged too.
            self.require_results(trial, tuple(trial.last_results), oracle, results)
            return found

        counted = [value.name in loss_on for value in self.operation.outputs]
        require_gradients(trial, backward, equation, at, seed, groups, counted, rung)

    def in_calls(self, trial: Trial, inputs: Inputs, lengths: Sequence[int]) -> tuple[Array, ...]:
        """The results from calls on so many tokens each, joined along T.

        A result without that axis is passed to the next call, as the argument of its name.
        """
        outputs, calls = self.operation.outputs, []
        carried: Inputs = {}
        for span in spans(lengths):
            tokens = {
                value.name: np.take(inputs[value.name], np.r_[span], value.shape.index("T"))
                for value in self.operation.inputs
                if "T" in value.shape
            }
            results = as_tuple(self.call(trial, inputs | tokens | carried))
            calls.append(results)
            carried = {
                v.name: x for v, x in zip(outputs, results, strict=True) if "T" not in v.shape
            }
        return tuple(
            np.concatenate(each, value.shape.index("T")) if "T" in value.shape else each[-1]
            for value, *each in zip(outputs, *calls, strict=True)
        )

    def require_split(self, trial: Trial, inputs: Inputs, pieces: Sequence[int]) -> None:
        """Calls on `pieces` tokens each give the results of one call on them all."""
        expected, found = as_tuple(self.call(trial, inputs)), self.in_calls(trial, inputs, pieces)
        self._require_alike(trial, inputs, "against one call, {}", found, expected)

    def _require_alike(
        self, trial: Trial, inputs: Inputs, what: str, found: Any, expected: Any
    ) -> None:
        """Two sets of results for the same `inputs`. `what` has a place for a result's name."""
        oracle = self.oracle(inputs).map(leaves)
        for index, value in enumerate(self.operation.outputs):
            if value.kind == "float":
                name, axes = what.format(value.name), " ".join(value.shape)
                trial.agree(name, found[index], expected[index], oracle[index], axes)

    def require_independent_calls(self, trial: Trial, first: Inputs, second: Inputs) -> None:
        """`first` and `second` are different inputs of the same shapes.

        A result that is merely wrong breaks another clause. So the equations judge the second call
        only if they fit the first.
        """
        oracle, call = self.oracle(first), trial.calls
        before, after = as_tuple(self.call(trial, first)), as_tuple(self.call(trial, second))
        if not all(np.isfinite(each).all() for each in before):
            return
        kept = trial.reread(call)
        again = as_tuple(trial.call(self.operation, *self.arguments(first), reuse_buffers=True))
        for index, value in enumerate(self.operation.outputs):
            axes, then = " ".join(value.shape), before[index]
            if kept:
                what = f"after a second call, the first call's {value.name}"
                trial.same(what, kept[index], then, axes)
            if value.name not in self.chosen:  # a result remembered by address is now wrong
                what = f"on repeating a call in the arrays of another, {value.name}"
                trial.agree(what, again[index], then, oracle.map(leaves)[index], axes)
        # A result remembered by shape is wrong in the second call.
        if trial.holds(lambda: self.require_results(trial, before, oracle, self.determined)):
            when = "after a right call of the same shapes, "
            self.require_results(trial, after, self.oracle(second), self.determined, when)
        elif has_moved(leaves(self.oracle(second).exact)[0], leaves(oracle.exact)[0], _CLEARLY):
            repeated = before[0].any() and np.array_equal(after[0], before[0])
            trial.require(not repeated, "a call returned the result of the call before it")


def by_operation(*parts: Part) -> dict[Operation, Part]:
    return {part.operation: part for part in parts}
