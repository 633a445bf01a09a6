"""Calls an implementation for one case, and holds each reply to the contract."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.result_shapes import fitted
from seqconform.conformance.adapters.supports import Shape, require_supported
from seqconform.conformance.checks.convention import Convention
from seqconform.conformance.core.errors import (
    Declined,
    Misfit,
    NotOffered,
    Raised,
    Violation,
)
from seqconform.conformance.numerics.precision import is_float_array, stored
from seqconform.conformance.worker.repeating import furthest
from seqconform.conformance.worker.wire import Handle, leaves
from seqconform.spec.clause import Clause
from seqconform.spec.operation import ARRAY_KINDS, Operation, Signature, bind_sizes
from seqconform.spec.tensor import Array, Weights

_FORWARD_ONLY = " (an adapter for inference only sets GRADIENTS = False)"
_KEPT_CALLS = 8


@dataclass
class SentCall:
    """A call, as it was sent."""

    owner: Handle | None
    signature: Signature
    arguments: Sequence[Any]
    results: list[Any] | None = None


class Scored(NamedTuple):
    """Rows of tokens, and the model that they were given to."""

    config: Mapping[str, Any]
    weights: Weights
    tokens: Array


class Use(NamedTuple):
    """A way in which an operation was called, and whether the adapter took it or declined it."""

    operation: str
    kind: str  # call, views or gradients
    sizes: tuple[tuple[str, Any], ...]  # all that SUPPORTS can name
    taken: bool


class Caller:
    """Float arrays go out in the run's dtype, and return as float32."""

    def __init__(self, adapter: Adapter, clause: Clause, large: bool = False) -> None:
        self.adapter, self.clause, self.spec = adapter, clause, adapter.specs.of(clause.id)
        self._large = large  # whether the case is, on purpose
        self.operation = adapter.specs.operations[clause.operations[0]]
        self.calls = 0
        self.convention: Convention | None = None  # by which to `call`, if not by the contract
        self.sent_calls: list[SentCall] = []  # the first few calls, and the last
        self.sizes: set[tuple[str, int]] = set()  # each axis or config field that a call had
        self.shape: Shape = ()  # of the last call, or of the model that it was on
        self.shapes: set[Shape] = set()
        self.use_log: set[Use] = set()
        self.scored: Scored | None = None  # the last rows that a model began from their start
        self.gave_nan = False  # or +inf, in any result so far; −inf can be a mask
        self._changed_inputs: list[str] | None = []  # by any call so far; None if nobody looks
        self._methods: list[str] = []  # of the last object that was built
        self._how: Mapping[str, Any] = {}

    @property
    def last_results(self) -> list[Any]:
        """Of the last call, with gradients or without."""
        return self.sent_calls[-1].results or []

    def call(self, operation: Operation, *arguments: Any, reuse_buffers: bool = False) -> Any:
        """Call an operation. With `reuse_buffers`, the last call's arrays hold the arguments."""
        invoke = functools.partial(self.invoke, None, sizes={}, reuse_buffers=reuse_buffers)
        if self.convention:
            return self.convention.call(invoke, operation, arguments)
        return invoke(operation, arguments)

    @contextlib.contextmanager
    def calling(self, manner: str | None = None, **how: Any) -> Iterator[None]:
        """Make the calls within in one of `adapter.manners`, or with other fields of a `call`."""
        before, self._how = self._how, {"manner": manner, **how} if manner else how
        try:
            yield
        finally:
            self._how = before

    def call_on_views(self, operation: Operation, *arguments: Any, layout: str) -> Any:
        """Call it on arrays that are not contiguous. To raise on those is to decline the case."""
        return self.invoke(None, operation, arguments, {}, layout=layout)

    def repeat(self, seconds: float) -> Any:
        """Make the last call again and again. Return the results that are furthest from its own."""
        updates = any(value.in_place for value in self.operation.inputs)  # it needs fresh arrays
        if "repeat" in self.adapter.features and not updates:
            subject = f"a repeat of {self.operation.name}"
            results = self.ask(subject, "repeat", seconds=seconds).results
        else:
            last = self.sent_calls[-1]
            again = functools.partial(self.send, "call", last.owner, last.signature, {})
            results = furthest(
                self.last_results, lambda: again(arguments=last.arguments).results, seconds
            )
        return results[0] if len(results) == 1 else tuple(results)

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
        found = self.send("gradients", None, operation, {}, layout=layout, **request).gradients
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
        if "reread" not in self.adapter.features:
            return None
        return self.ask(self.operation.name, "reread", call=call).results

    @property
    def loads_weights(self) -> bool:
        return self.adapter.implementation.loads_weights

    def supports(self, name: str, value: int) -> bool:
        return value in self.adapter.supports.get(self.operation.name, {}).get(name, [value])

    def largest(self, name: str) -> float:
        return self.adapter.supports.get(self.operation.name, {}).get(name, [math.inf])[-1]

    def require_feature(self, feature: str, otherwise: str) -> None:
        if feature not in self.adapter.features:
            unlisted = f"it does not list the feature {feature!r}"
            raise NotOffered(unlisted if self.adapter.plan.command else otherwise)

    def ask(self, subject: str, action: str, **request: Any) -> Any:
        compiles = self.adapter.compiles_for.keys() & self.clause.operations
        # A kernel may be compiled anew for a manner, as Triton does for another alignment.
        shape = (*self.shape, ("manner", request.get("manner"))) if compiles else None
        return self.adapter.ask(subject, action, large=self._large, shape=shape, **request)

    def invoke(
        self,
        owner: Handle | None,
        signature: Signature,
        arguments: Sequence[Any],
        sizes: Mapping[str, int],
        **how: Any,
    ) -> Any:
        how |= self._how
        if "manner" in how:
            how["in_place"] = [n for n, value in enumerate(signature.inputs) if value.in_place]
        if methods := getattr(signature, "methods", ()):
            how["methods"] = [each.name for each in methods]
        reply = self.send("call", owner, signature, sizes, arguments=arguments, **how)
        self._methods = reply.methods
        if reply.changed is None or self._changed_inputs is None:
            self._changed_inputs = None
        else:
            self._changed_inputs += [
                f"{self._subject(owner, signature)} changed its input {value.name}"
                for position, value in enumerate(signature.inputs)
                if position in reply.changed and not value.in_place
            ]
        return reply.results[0] if len(reply.results) == 1 else tuple(reply.results)

    def send(
        self,
        action: str,
        owner: Handle | None,
        signature: Signature,
        known_sizes: Mapping[str, int],
        **request: Any,
    ) -> Any:
        """Send a `call`, `gradients` or `record`, and hold the reply's results to the contract."""
        backward = action == "gradients"
        subject = self._subject(owner, signature)
        subject = f"with gradients, {subject}" if backward else subject
        operation = f"{self.clause.spec}.model" if owner else signature.name
        sizes = _named_sizes(signature, request["arguments"])
        supported, ties = self.adapter.supports, self.adapter.ties
        require_supported(operation, supported.get(operation, {}), ties.get(operation, {}), sizes)
        if backward:
            self.require_feature("gradients", "it has no gradients")
            if self.adapter.backward is not None and operation not in self.adapter.backward:
                raise NotOffered(f"it has no backward pass for {operation}")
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
        if not owner:
            compiled = self.adapter.compiles_for.get(operation, ())
            self.shape = tuple((name, sizes[name]) for name in compiled if name in sizes)
        sent = SentCall(owner, signature, request["arguments"])
        self.sent_calls[_KEPT_CALLS:] = [sent]
        kind = "gradients" if backward else "views" if "layout" in request else "call"
        plain = tuple((n, x) for n, x in sizes.items() if not isinstance(x, list | dict))
        use = Use(operation, kind, plain, taken=False)
        try:
            reply = self.ask(subject, action, **request)
        except Declined:
            self.use_log.add(use)
            raise
        except Raised as error:
            if kind == "views":
                self.use_log.add(use)
                raise Declined(str(error)) from None
            hint = _FORWARD_ONLY if backward and not self.adapter.plan.command else ""
            raise Raised(f"{error}{hint}", error.traceback) from None
        self.use_log.add(use._replace(taken=True))
        self.calls += 1
        self.shapes.add(self.shape)
        self.sizes.update(sizes_in(sizes).items())
        try:
            reply.results[:] = fitted(signature, reply.results, sizes_in(sizes) | {**known_sizes})
        except ValueError as misfit:
            raise Misfit(f"{subject}: {misfit}") from None
        sent.results = reply.results
        returned = leaves([reply.results, reply.gradients if backward else None])
        self.gave_nan |= not all((x < np.inf).all() for x in filter(is_float_array, returned))
        return reply

    def _subject(self, owner: Handle | None, signature: Signature) -> str:
        return f"{self.clause.spec}.model's {signature.name}" if owner else signature.name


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


def sizes_in(config: Mapping[str, Any]) -> dict[str, int]:
    return {name: value for name, value in config.items() if type(value) is int}
