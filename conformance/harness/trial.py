"""What a check uses to call the implementation and to judge its answers."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from conformance.harness import comparator, own_model
from conformance.harness.adapter import Adapter
from conformance.harness.oracle import Oracle
from conformance.harness.outcomes import (
    Broke,
    Declined,
    Excused,
    Misfit,
    NotOffered,
    Raised,
    Violation,
)
from conformance.harness.precision import stored
from conformance.harness.results import fitted
from conformance.harness.supports import require_supported
from conformance.harness.worker.repeating import furthest
from conformance.harness.worker.wire import Handle
from conformance.report.model import Margin
from spec.architecture import all_operations, architectures
from spec.clause import Clause
from spec.operation import ARRAY_KINDS, Method, Operation, Signature, bind_sizes
from spec.tensor import Array, TensorSpec, Weights

_FORWARD_ONLY = " (an adapter for inference only sets GRADIENTS = False)"
_KEPT_CALLS = 8


class Scored(NamedTuple):
    """Rows of tokens, and the model that they were given to."""

    config: Mapping[str, Any]
    weights: Weights
    tokens: Array


@dataclass
class Made:
    """A call, as it was sent."""

    signature: Signature
    arguments: Sequence[Any]
    results: list[Any] | None = None


class Trial:
    """One case of one clause. Float arrays go out in the run's dtype, and return as float32."""

    def __init__(self, adapter: Adapter, clause: Clause) -> None:
        self._adapter = adapter
        self.clause = clause
        self.operation = all_operations()[clause.operations[0]]
        self.situations: set[str] = set()
        self.margins: list[Margin] = []
        self.sizes: set[tuple[str, int]] = set()  # each axis or config field that a call had
        self._changed_inputs: list[str] | None = []  # by any call so far; None if nobody looks
        self._again: Callable[[], list[Any]] = list  # repeats the last call
        self.made: list[Made] = []  # the first few calls, and the last
        self.scored: Scored | None = None  # the last rows that a model began from their start
        self._methods: list[str] = []  # of the last object that was built
        self.calls = 0
        self.built: tuple[Mapping[str, Any], Weights] | None = None  # the last model
        self._judged = False  # whether anything was held to more than an all-zero expectation
        self._swamped = False  # whether some limit was as large as the values that it judged

    @property
    def decisive(self) -> bool:
        """Whether a wrong implementation could have failed this case."""
        return self._judged and not self._swamped

    @property
    def last_results(self) -> list[Any]:
        """Of the last call, with gradients or without."""
        return self.made[-1].results or []

    def call(self, operation: Operation, *arguments: Any, reuse_buffers: bool = False) -> Any:
        """Call an operation. With `reuse_buffers`, the last call's arrays hold the arguments."""
        return self._call(None, operation, arguments, {}, reuse_buffers=reuse_buffers)

    def call_on_views(self, operation: Operation, *arguments: Any, layout: str) -> Any:
        """Call it on arrays that are not contiguous. To refuse those is to decline the case."""
        self._require_feature("views", "its arrays have no strides")
        try:
            return self._call(None, operation, arguments, {}, layout=layout)
        except (Raised, Declined) as error:
            raise Excused(str(error)) from None

    def repeat(self, seconds: float) -> Any:
        """Make the last call again and again. Return the results that are furthest from its own."""
        if "repeat" in self._adapter.features:
            subject = f"a repeat of {self.operation.name}"
            results = self._adapter.ask(subject, "repeat", seconds=seconds).results
        else:
            results = furthest(self.last_results, self._again, seconds)
        return results[0] if len(results) == 1 else tuple(results)

    def model(self, config: Mapping[str, Any], weights: Weights) -> "Model":
        operation = all_operations()[f"{self.clause.spec}.model"]
        self.built = config, weights
        handle = self.call(operation, config, weights if self.loads_weights else {})
        return Model(self, operation, handle, config, weights, self._methods)

    def gradients(
        self,
        operation: Operation,
        *arguments: Any,
        cotangents: Sequence[Array | None],
        meanwhile: Sequence[Any] = (),
        layout: str = "contiguous",
    ) -> dict[str, Array]:
        """Gradients of Σ result · cotangent, by name; a dict of arrays gives its own names.

        `meanwhile` holds the arguments of a second call, made before the first one's backward pass.
        `layout` is how the cotangents lie in memory.
        """
        request = {"arguments": arguments, "cotangents": stored(cotangents), "meanwhile": meanwhile}
        found = self._ask("gradients", None, operation, {}, layout=layout, **request).gradients
        if not isinstance(found, list) or len(found) != len(operation.inputs):
            raise Violation(f"{operation.name}: its gradients are not one for each argument")
        named: dict[str, Array | None] = {}
        for value, gradient in zip(operation.inputs, found, strict=True):
            if value.kind in ("arrays", "float") and gradient is not None:
                if isinstance(gradient, dict) != (value.kind == "arrays"):
                    raise Violation(f"the gradient of {value.name} is not of the same kind as it")
                named |= gradient if value.kind == "arrays" else {value.name: gradient}
        return {name: gradient for name, gradient in named.items() if gradient is not None}

    def reread(self, call: int) -> list[Any] | None:
        """All results of this trial's call number `call` (from 0), as they are now.

        A program that keeps no results has none to alter.
        """
        if "reread" not in self._adapter.features:
            return None
        return self._adapter.ask(self.operation.name, "reread", call=call).results

    @property
    def loads_weights(self) -> bool:
        return self._adapter.implementation.loads_weights

    @property
    def own_weights(self) -> Weights | None:
        """Those of --weights."""
        plan = self._adapter.plan
        return own_model.of(plan).weights if plan.own else None

    def uses(self, tensor: str) -> bool:
        """Whether the readings that the adapter takes give a checkpoint's tensor any effect."""
        unused = (pattern for each in self._adapter.departures for pattern in each.unused)
        return not any(fnmatchcase(tensor, pattern) for pattern in unused)

    def supports(self, name: str, value: int) -> bool:
        return value in self._adapter.supports.get(self.operation.name, {}).get(name, [value])

    def largest(self, name: str) -> float:
        return self._adapter.supports.get(self.operation.name, {}).get(name, [math.inf])[-1]

    def close(self, what: str, actual: Array, oracle: Oracle, axes: str = "") -> None:
        """Require the oracle's result. `axes` names the axes for the report, as in "B H T V"."""
        self.agree(what, actual, oracle.exact, oracle, axes)

    def agree(
        self,
        what: str,
        actual: Array,
        expected: Array,
        oracle: Oracle,
        axes: str = "",
        stated: float | None = None,
    ) -> None:
        """Require `expected`, within the limit of `oracle`: a result that rounds as these two do.

        `stated` is an absolute bound that the document gives. It replaces the limit in float32.
        """
        actual, expected = np.asarray(actual), np.asarray(expected)
        judged = comparator.measure(what, actual, expected, oracle, axes, stated)
        self.margins.append(judged.margin)
        if judged.violation:
            raise judged.violation
        self._judged |= bool(expected.any())
        self._swamped |= judged.swamped

    def same(self, what: str, actual: Array, expected: Array, axes: str = "") -> None:
        """Require the same bits."""
        comparator.require_same_bits(what, np.asarray(actual), np.asarray(expected), axes)
        self._judged |= bool(np.any(expected))

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise Violation(otherwise)
        self._judged = True

    def holds(self, requirement: Callable[[], object]) -> bool:
        """Whether a requirement is met. If it is not, it leaves no margin behind."""
        measured = len(self.margins)
        try:
            requirement()
        except Violation:
            del self.margins[measured:]
            return False
        return True

    def require_inputs_unchanged(self) -> None:
        """No call so far has written to an argument."""
        if self._changed_inputs is None:
            raise NotOffered("its replies do not say whether an input `changed`")
        self.require(self.calls and not self._changed_inputs, "; ".join(self._changed_inputs[:3]))

    def refuses(self, what: str, attempt: Callable[[], object], naming: str = "") -> None:
        """Require that the implementation raises, with `naming` somewhere in its message."""
        try:
            attempt()
        except Raised as error:
            said = str(error).partition(" raised ")[2]
            self.require(
                naming.lower() in said.lower(),
                f"the error for {what} does not name {naming}: {said}",
            )
        else:
            raise Violation(f"{what} was accepted")

    def saw(self, situation: str, happened: object = True) -> None:
        """Record a situation that the check `needs`."""
        if happened:
            self.situations.add(situation)

    def _require_feature(self, feature: str, otherwise: str) -> None:
        if feature not in self._adapter.features:
            unlisted = f"it does not list the feature {feature!r}"
            raise NotOffered(unlisted if self._adapter.plan.command else otherwise)

    def _call(
        self,
        owner: Handle | None,
        signature: Signature,
        arguments: Sequence[Any],
        sizes: Mapping[str, int],
        **how: Any,
    ) -> Any:
        if methods := getattr(signature, "methods", ()):
            how["methods"] = [each.name for each in methods]
        ask = functools.partial(self._ask, "call", owner, signature, sizes, arguments=arguments)
        reply, self._again = ask(**how), lambda: ask().results
        self._methods = reply.methods
        if reply.changed is None or self._changed_inputs is None:
            self._changed_inputs = None
        else:
            self._changed_inputs += [
                f"{self._subject(owner, signature)} changed its input {value.name}"
                for position, value in enumerate(signature.inputs)
                if position in reply.changed
            ]
        return reply.results[0] if len(reply.results) == 1 else tuple(reply.results)

    def _ask(
        self,
        action: str,
        owner: Handle | None,
        signature: Signature,
        known_sizes: Mapping[str, int],
        **request: Any,
    ) -> Any:
        """Send a `call` or a `gradients`, and hold the reply's results to the contract."""
        backward = action == "gradients"
        subject = "the backward pass of " * backward + self._subject(owner, signature)
        operation = f"{self.clause.spec}.model" if owner else signature.name
        sizes = _named_sizes(signature, request["arguments"])
        supported, ties = self._adapter.supports, self._adapter.ties
        require_supported(operation, supported.get(operation, {}), ties.get(operation, {}), sizes)
        if backward:
            self._require_feature("gradients", "the adapter has no gradients")
        request |= {
            part: _as_sent(signature, request[part])
            for part in ("arguments", "meanwhile")
            if request.get(part)
        }
        request |= {
            "owner": owner,
            "name": signature.name,
            "wide": [position for position, value in enumerate(signature.inputs) if value.wide],
            "outputs": [
                [value.name, "float32" if value.wide else value.kind] for value in signature.outputs
            ],
        }
        made = Made(signature, request["arguments"])
        self.made[_KEPT_CALLS:] = [made]
        try:
            reply = self._adapter.ask(subject, action, **request)
        except Declined as declined:
            if backward or (isinstance(signature, Method) and signature.optional):
                raise Excused(str(declined)) from None
            raise
        except Raised as error:
            hint = _FORWARD_ONLY * (backward and not self._adapter.plan.command)
            raise Raised(f"{error}{hint}", error.traceback) from None
        self.calls += 1
        self.sizes.update(_sizes_in(sizes).items())
        try:
            reply.results[:] = fitted(signature, reply.results, _sizes_in(sizes) | {**known_sizes})
        except ValueError as misfit:
            raise Misfit(f"{subject}: {misfit}") from None
        made.results = reply.results
        return reply

    def _subject(self, owner: Handle | None, signature: Signature) -> str:
        return f"{self.clause.spec}.model's {signature.name}" if owner else signature.name


@dataclass(frozen=True)
class Model:
    """A model in the worker. Its states are handles, to be passed back as they are."""

    trial: Trial
    operation: Operation
    handle: Handle
    config: Mapping[str, Any]
    weights: Weights  # as it was built
    methods: Collection[str]

    @property
    def sizes(self) -> dict[str, int]:
        return _sizes_in(self.config)

    @property
    def layout(self) -> dict[str, TensorSpec]:
        spec = architectures()[self.trial.clause.spec]
        return spec.weight_layout(spec.config.model_construct(**self.config)) if spec.config else {}

    def has(self, method: str) -> bool:
        return method in self.methods and any(
            each.name == method for each in self.operation.methods
        )

    def call(self, method: str, *arguments: Any, **how: bool) -> Any:
        """As `Trial.call`. If the method is optional and absent, the case is not offered."""
        self._note_rows(method, arguments)
        return self.trial._call(self.handle, self._signature(method), arguments, self.sizes, **how)

    def forward(self, tokens: Array) -> Array:
        return self.call("forward", tokens)

    def init_state(self, batch: int) -> Handle:
        return self.call("init_state", batch)

    def step(self, tokens: Array, state: Handle) -> tuple[Array, Handle]:
        return self.call("step", tokens, state)

    def extend(self, tokens: Array, state: Handle) -> tuple[Array, Handle]:
        return self.call("extend", tokens, state)

    def steps(self, tokens: Array, state: Handle | None = None) -> tuple[Array, Handle]:
        """Feed tokens [B,T] one at a time, from `state` or from the start."""
        if state is None:
            self.trial.scored = Scored(self.config, self.weights, tokens)
        state = state or self.init_state(len(tokens))
        logits = []
        for position in range(tokens.shape[1]):
            step_logits, state = self.step(tokens[:, position : position + 1], state)
            logits.append(step_logits)
        return np.concatenate(logits, axis=1), state

    def gradients(
        self,
        method: str,
        *arguments: Any,
        cotangents: Sequence[Array | None],
        layout: str = "contiguous",
    ) -> dict[str, Array]:
        """Gradients of Σ result · cotangent in each tensor of the model's `trainable()`."""
        self._signature("trainable")
        self._note_rows(method, arguments)
        tied = {name: each.tied_to for name, each in self.layout.items() if each.tied_to}
        request = {"arguments": arguments, "cotangents": stored(cotangents), "layout": layout}
        asked = "gradients", self.handle, self._signature(method), self.sizes
        found = self.trial._ask(*asked, tied=tied, **request).gradients
        if not isinstance(found, dict):
            raise Violation(f"{self.operation.name}: its gradients are not by the weights' names")
        return {name: gradient for name, gradient in found.items() if gradient is not None}

    def update(self, weights: Weights, kept: Collection[str] = ()) -> None:
        """Overwrite the tensors of `trainable()` in place, apart from those named in `kept`."""
        self._signature("trainable")
        self.trial._require_feature("update", "its weights cannot be changed in place")
        written = {name: array for name, array in weights.items() if name not in kept}
        self._ask("update", owner=self.handle, weights=stored(written), kept=list(kept))

    def keep_only(self, states: Iterable[Handle]) -> None:
        """Have the worker drop every other state, and all results, as a server would."""
        self._ask("keep", handles=[self.handle, *states])

    def footprint(self, state: Handle) -> int:
        """Bytes held by the model and a state together."""
        self.trial._require_feature("footprint", "its memory cannot be measured")
        return self._ask("footprint", handles=[self.handle, state]).bytes

    def allocated(self, method: str, *arguments: Any) -> list[int]:
        """The bytes of each array that one call of a method makes, or with NumPy of them all."""
        self.trial._require_feature("allocated", "its allocations cannot be measured")
        request = {"owner": self.handle, "name": method, "arguments": list(arguments)}
        return self._ask("allocated", **request).bytes

    def _note_rows(self, method: str, arguments: Sequence[Any]) -> None:
        if [value.name for value in self._signature(method).inputs] == ["tokens"]:
            self.trial.scored = Scored(self.config, self.weights, arguments[0])

    def _ask(self, action: str, **request: Any) -> Any:
        return self.trial._adapter.ask(self.operation.name, action, **request)

    def _signature(self, name: str) -> Signature:
        (method,) = (each for each in self.operation.methods if each.name == name)
        if not self.has(name):
            where = " among its reply's `methods`" * self.trial._adapter.plan.command
            raise (NotOffered if method.optional else Broke)(
                f"the model has no method {name}{where}"
            )
        return method


def _as_sent(signature: Signature, arguments: Sequence[Any]) -> list[Any]:
    names = (value.name for value in signature.inputs)
    return list(stored(dict(zip(names, arguments, strict=True))).values())


def _named_sizes(signature: Signature, arguments: Sequence[Any]) -> dict[str, Any]:
    """All that SUPPORTS can name in a call: axes, config fields and other plain arguments."""
    sizes: dict[str, Any] = {}
    for value, argument in zip(signature.inputs, arguments, strict=True):
        if value.name == "config":
            sizes |= argument
        elif value.kind in ARRAY_KINDS:
            sizes = bind_sizes(value, argument.shape, sizes)  # a misfit here is the check's
        elif value.kind == "plain" and value.name != "seed":
            sizes["B" if value.name == "batch" else value.name] = argument
    return sizes


def _sizes_in(config: Mapping[str, Any]) -> dict[str, int]:
    return {name: value for name, value in config.items() if type(value) is int}
