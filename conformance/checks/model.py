"""A model that the implementation has built, as a check drives it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqconform.conformance.checks.caller import Caller, Scored, sizes_in
from seqconform.conformance.core.errors import (
    Broke,
    NotOffered,
    Violation,
)
from seqconform.conformance.numerics.precision import stored
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.operation import Operation, Signature
from seqconform.spec.tensor import Array, TensorSpec, Weights


@dataclass(frozen=True)
class Model:
    """A model in the worker. Its states are handles, to be passed back as they are."""

    caller: Caller
    operation: Operation
    handle: Handle
    config: Mapping[str, Any]
    weights: Weights  # as it was built
    methods: Collection[str]

    @property
    def sizes(self) -> dict[str, int]:
        return sizes_in(self.config)

    @property
    def layout(self) -> dict[str, TensorSpec]:
        spec = self.caller.spec
        return spec.weight_layout(spec.config.model_construct(**self.config)) if spec.config else {}

    def has(self, method: str) -> bool:
        return method in self.methods and any(
            each.name == method for each in self.operation.methods
        )

    def call(self, method: str, *arguments: Any, **how: Any) -> Any:
        """As `Trial.call`. If the method is optional and absent, the case is not offered."""
        self._note_rows(method, arguments)
        return self.caller.invoke(self.handle, self.signature(method), arguments, self.sizes, **how)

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
            self.caller.scored = Scored(self.config, self.weights, tokens)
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
        self.signature("trainable")
        self._note_rows(method, arguments)
        tied = {name: each.tied_to for name, each in self.layout.items() if each.tied_to}
        request = {"arguments": arguments, "cotangents": stored(cotangents), "layout": layout}
        asked = "gradients", self.handle, self.signature(method), self.sizes
        found = self.caller.send(*asked, tied=tied, **request).gradients
        if not isinstance(found, dict):
            raise Violation(f"{self.operation.name}: its gradients are not by the weights' names")
        return {name: gradient for name, gradient in found.items() if gradient is not None}

    def update(self, weights: Weights, kept: Collection[str] = ()) -> None:
        """Overwrite the tensors of `trainable()` in place, apart from those named in `kept`."""
        self.signature("trainable")
        self.caller.require_feature("update", "its weights cannot be changed in place")
        written = {name: array for name, array in weights.items() if name not in kept}
        self._ask("update", owner=self.handle, weights=stored(written), kept=list(kept))

    def copy(self, state: Handle | None, pickled: bool) -> Handle:
        """A deep copy of a state, or of the model itself."""
        (made,) = self._ask("copy", owner=self.handle, state=state, pickled=pickled).results
        return made

    def keep_only(self, states: Iterable[Handle]) -> None:
        """Have the worker drop every other state, and all results, as a server would."""
        self._ask("keep", handles=[self.handle, *states])

    def footprint(self, state: Handle) -> int:
        """Bytes held by the model and a state together."""
        self.caller.require_feature("footprint", "its memory cannot be measured")
        return self._ask("footprint", handles=[self.handle, state]).bytes

    def allocated(self, method: str, *arguments: Any) -> list[int]:
        """The bytes of each array that one call of a method makes, or with NumPy of them all."""
        self.caller.require_feature("allocated", "its allocations cannot be measured")
        request = {"owner": self.handle, "name": method, "arguments": list(arguments)}
        return self._ask("allocated", **request).bytes

    def _note_rows(self, method: str, arguments: Sequence[Any]) -> None:
        if [value.name for value in self.signature(method).inputs] == ["tokens"]:
            self.caller.scored = Scored(self.config, self.weights, arguments[0])

    def _ask(self, action: str, **request: Any) -> Any:
        return self.caller.ask(self.operation.name, action, **request)

    def signature(self, name: str) -> Signature:
        (method,) = (each for each in self.operation.methods if each.name == name)
        if not self.has(name):
            where = " among its reply's `methods`" if self.caller.adapter.plan.command else ""
            raise (NotOffered if method.optional else Broke)(
                f"the model has no method {name}{where}"
            )
        return method
