"""A training loop in the worker, as a check drives it. Only torch adapters have one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from seqconform.conformance.checks.caller import Caller
from seqconform.conformance.checks.model import Model
from seqconform.conformance.core.errors import Violation
from seqconform.conformance.numerics.precision import stored
from seqconform.conformance.worker.torch_settings import DREW
from seqconform.spec.operation import Signature
from seqconform.spec.tensor import Array, Weights

Cotangents = Sequence[Array | None]  # one for each result


class Recorded(NamedTuple):
    """A forward pass."""

    number: int
    results: list[Any]
    has_graph: bool


@dataclass
class Loop:
    """For the caller's kernel, or for `model`. A step that has any side effect is a violation."""

    caller: Caller
    model: Model | None = None
    _dropping: bool = True

    def drop_passes(self) -> None:
        """Let the next forward pass free all earlier ones."""
        self._dropping = True

    def forward(self, method: str, *arguments: Any, **how: Any) -> Recorded:
        """`how` has fields of `protocol.Record`. A kernel has no `method`."""
        signature: Signature = self.model.signature(method) if self.model else self.caller.operation
        owner, sizes = (self.model.handle, self.model.sizes) if self.model else (None, {})
        names = [value.name for value in signature.inputs]
        request = {"arguments": arguments, "names": names, "drop": self._dropping, **how}
        request["in_place"] = [n for n, value in enumerate(signature.inputs) if value.in_place]
        self._dropping = False
        reply = self.caller.send("record", owner, signature, sizes, **request)
        self._require_no_effects("a forward pass", reply.effects)
        return Recorded(reply.number, reply.results, reply.has_graph)

    def backward(
        self, *losses: tuple[Recorded, Cotangents], **how: Any
    ) -> list[dict[str, Array | None]]:
        """The gradients by name, for each forward pass. `how` has fields of `Backpropagate`."""
        sent = [[recorded.number, stored(cotangents)] for recorded, cotangents in losses]
        subject = f"the backward pass of {self.caller.operation.name}"
        reply = self.caller.ask(subject, "backpropagate", losses=sent, **how)
        self._require_no_effects("a backward pass", reply.effects)
        return reply.gradients

    def alter(
        self, change: str, weights: Weights | None = None, frozen: Collection[str] = ()
    ) -> "Loop | None":
        """The loop of the model that results, or None if `change` does not apply to this one."""
        assert self.model
        request: Mapping[str, Any] = {"weights": stored(weights or {}), "frozen": list(frozen)}
        subject = f"{change} on {self.caller.operation.name}"
        reply = self.caller.ask(subject, "alter", owner=self.model.handle, change=change, **request)
        return reply.model and Loop(self.caller, replace(self.model, handle=reply.model))

    def _require_no_effects(self, step: str, effects: Sequence[str]) -> None:
        # An adapter that is handed weights may first build a layer, which draws weights of its own.
        builds = not self.model and any(x.kind == "arrays" for x in self.caller.operation.inputs)
        for effect in effects:
            if not (builds and effect == DREW):
                raise Violation(f"{step} {effect}")
