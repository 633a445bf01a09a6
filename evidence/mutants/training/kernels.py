"""A kernel with a backward pass of its own, and what can go wrong in one."""

import functools
import itertools
import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from evidence.catalog import Entry, Operations
from evidence.mutants.tools import as_contiguous
from seqconform.impls import reference
from seqconform.spec.architecture import architectures

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | None]
_SHOWCASE = "prizma.window.training"  # this one has every fault, and each of the others has one


class Recomputing:
    """Right: it saves its inputs, and runs `reference` again in the backward pass."""

    def __init__(self, operation: str) -> None:
        self._operation = reference.OPERATIONS[operation]
        self.kept: dict[Any, Any] = {}  # from one call to the next

    def __call__(self, *arguments: Any) -> Any:
        flat, tree = tree_flatten(arguments)
        places = [n for n, x in enumerate(flat) if torch.is_tensor(x) and x.is_floating_point()]

        def run(tensors: Tensors) -> Any:
            moved = dict(zip(places, tensors, strict=True))
            results = self._operation(
                *tree_unflatten([moved.get(n, x) for n, x in enumerate(flat)], tree)
            )
            return (
                tuple(y.clone() for y in results) if isinstance(results, tuple) else results.clone()
            )

        return self.apply(run, [flat[place] for place in places])

    def apply(self, run: Callable[[Tensors], Any], inputs: Tensors) -> Any:
        return _Function.apply(self, run, *inputs)  # type: ignore[no-untyped-call]

    def save(self, ctx: Any, inputs: Tensors) -> None:
        ctx.save_for_backward(*inputs)

    def restore(self, ctx: Any) -> Tensors:
        return ctx.saved_tensors

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        inputs = [each.detach().requires_grad_() for each in self.restore(ctx)]
        with torch.enable_grad():
            results = tree_flatten(ctx.run(inputs))[0]
        roots = [(y, c) for y, c in zip(results, incoming, strict=True) if y.requires_grad]
        results, cotangents = zip(*roots, strict=True)
        return torch.autograd.grad(results, inputs, cotangents, materialize_grads=True)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Recomputing, run: Any, *inputs: Tensor) -> Any:
        ctx.kernel, ctx.run = kernel, run
        kernel.save(ctx, inputs)
        return run(inputs)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> Any:
        return None, None, *ctx.kernel.backward(ctx, incoming)


class OverwritingIncoming(Recomputing):
    """The backward pass uses the incoming gradient as scratch space."""

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        gradients = [each.clone() for each in super().backward(ctx, incoming) if each is not None]
        incoming[0].data.mul_(2)
        return gradients


class SpendingItsGraph(Recomputing):
    """The backward pass adds into a workspace of the forward pass, which a second finds used."""

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        ctx.sums = [
            c + s for c, s in zip(incoming, getattr(ctx, "sums", itertools.repeat(0)), strict=False)
        ]
        return super().backward(ctx, ctx.sums)


class ClampingGradients(Recomputing):
    """Incoming gradients are held to float16's range."""

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        return super().backward(ctx, [each.clamp(-65504, 65504) for each in incoming])


class HidingOverflow(Recomputing):
    """Gradients that are not finite become zeros, so a loss scaler never skips a step."""

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        return super().backward(ctx, [each.nan_to_num(0, 0, 0) for each in incoming])


class ClearingByMultiplication(Recomputing):
    """A workspace is cleared by a product with zero, so one NaN stays for good."""

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        self.kept["scratch"] = 0 * self.kept.get("scratch", 0) + 0 * incoming[0].detach().sum()
        return super().backward(ctx, [each + self.kept["scratch"] for each in incoming])


class SavingInARing(Recomputing):
    """Inputs are saved in a ring of four buffers."""

    def save(self, ctx: Any, inputs: Tensors) -> None:
        self.kept["calls"] = self.kept.get("calls", 0) + 1
        ctx.slot = self.kept["calls"] % 4, *(each.shape for each in inputs)
        self.kept[ctx.slot] = [each.clone() for each in inputs]

    def restore(self, ctx: Any) -> Tensors:
        return [each.clone() for each in self.kept[ctx.slot]]


class UnpackingTwice(Recomputing):
    """It reads `saved_tensors` twice, which activation checkpointing forbids."""

    def restore(self, ctx: Any) -> Tensors:
        return [*ctx.saved_tensors[:1], *ctx.saved_tensors[1:]]


class ReusingGradientBuffers(Recomputing):
    """Gradients are returned in buffers that the next backward pass fills again."""

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        found = [each.detach() for each in super().backward(ctx, incoming) if each is not None]
        return [self.kept.setdefault((n, g.shape), g.clone()).copy_(g) for n, g in enumerate(found)]


class FlushingSmallGradients(Recomputing):
    """Incoming gradients below 1e-8 count as zeros."""

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        return super().backward(ctx, [each * (each.abs() > 1e-8) for each in incoming])


class AskingOnlyTheFirst(Recomputing):
    """The first input alone decides whether a graph is recorded."""

    def apply(self, run: Callable[[Tensors], Any], inputs: Tensors) -> Any:
        with torch.set_grad_enabled(torch.is_grad_enabled() and inputs[0].requires_grad):
            return super().apply(run, inputs)


class HidingItsInputs(Recomputing):
    """Inputs are kept where autograd cannot see that they have changed."""

    def save(self, ctx: Any, inputs: Tensors) -> None:
        ctx.inputs = inputs

    def restore(self, ctx: Any) -> Tensors:
        return ctx.inputs


class PackingByVersion(Recomputing):
    """The backward pass reads packed inputs, which are renewed when a version counter moves."""

    def restore(self, ctx: Any) -> Tensors:
        saved = ctx.saved_tensors
        keys = [(id(each), each._version) for each in saved]
        return [
            self.kept.setdefault(k, (x, x.clone()))[1] for k, x in zip(keys, saved, strict=True)
        ]


class SavingViews(Recomputing):
    """The backward pass reads its inputs as if they were contiguous."""

    def restore(self, ctx: Any) -> Tensors:
        return list(map(as_contiguous, ctx.saved_tensors))


class SharingOneGradient(Recomputing):
    """Two inputs that are one tensor get one gradient, not the sum of two."""

    def apply(self, run: Callable[[Tensors], Any], inputs: Tensors) -> Any:
        first, second, *others = inputs
        return super().apply(run, [first, second.detach() if first is second else second, *others])


class StoppingAtZeros(Recomputing):
    """A loss that leaves out the first token is taken for no loss at all."""

    def backward(self, ctx: Any, incoming: Tensors) -> Gradients:
        return super().backward(ctx, [each * incoming[0][:, :, 0].any() for each in incoming])


class CachingAnInferenceTable(Recomputing):
    """A table for each shape is made at its first call, even in inference mode."""

    def apply(self, run: Callable[[Tensors], Any], inputs: Tensors) -> Any:
        table = self.kept.setdefault(inputs[0].shape, torch.ones_like(inputs[0]))
        return super().apply(run, [inputs[0] * table, *inputs[1:]])


_OF_ANY_KERNEL = (
    *(OverwritingIncoming, SpendingItsGraph, ClampingGradients, HidingOverflow),
    *(ClearingByMultiplication, SavingInARing, UnpackingTwice, ReusingGradientBuffers),
)
_OF_THE_SHOWCASE = (
    *(FlushingSmallGradients, AskingOnlyTheFirst, HidingItsInputs, SavingViews),
    *(SharingOneGradient, StoppingAtZeros, CachingAnInferenceTable, PackingByVersion),
)


def _offered(fault: type[Recomputing], operation: str) -> Operations:
    return {operation: fault(operation)}


def in_every_kernel(spec: str) -> list[Entry]:
    found = []
    for clause, way, _ in architectures()[spec].generic.values():
        if way.name == "training" and not way.methods:
            one = _OF_ANY_KERNEL[zlib.crc32(clause.id.encode()) % len(_OF_ANY_KERNEL)]
            for fault in (*_OF_ANY_KERNEL, *_OF_THE_SHOWCASE) if clause.id == _SHOWCASE else [one]:
                words = re.findall("[A-Z][a-z]*", fault.__name__)
                name = "_".join([*re.split("[.-]", clause.id)[:-1], *words]).lower()
                build = functools.partial(_offered, fault, clause.operations[0])
                found.append(Entry(name, fault.__doc__ or "", (clause.id,), build, "torch"))
    return found
