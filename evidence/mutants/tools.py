"""The two ways to put a fault on top of `reference`, for any architecture.

Inside one of its classes:  mutate(Kernels, LIFT, lift_epsilon=0.0)
Around one operation:       wrap(DELTA_SCAN, lambda c: c.run(k=rounded(c.k)))

LIFT and DELTA_SCAN come from `seqconform.spec.<name>.operations`. They say what the mutant offers,
which is all that the suite can see of it.
"""

import copy
import importlib
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations
from seqconform.impls import reference
from seqconform.spec.language_model import MODEL_METHODS
from seqconform.spec.operation import Operation

Function = Callable[..., Any]
Scanned = tuple[Tensor, Tensor]  # a scan's reads and its last state


def changed(base: type, /, **members: Any) -> Any:
    """A subclass. A name that `base` lacks would change nothing, so it is an error."""
    if unknown := [name for name in members if not hasattr(base, name)]:
        raise AttributeError(f"{base.__name__} has nothing to override called {unknown[0]}")
    return type(base.__name__, (base,), members)


def after_init(base: Any, adjust: Function) -> Any:
    """A subclass that calls `adjust(self)` once it is built, before any weights are loaded."""

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        base.__init__(self, *arguments, **options)
        adjust(self)

    return changed(base, __init__=__init__)


def with_output(base: type, path: str, alter: Callable[[Tensor], Tensor]) -> Any:
    """A subclass whose submodule at `path` has its output passed through `alter`."""

    def hook(_module: Any, _inputs: Any, output: Tensor) -> Tensor:
        return alter(output)

    return after_init(base, lambda self: self.get_submodule(path).register_forward_hook(hook))


def with_attribute(base: type, path: str, name: str, value: Any) -> Any:
    """A subclass whose submodule at `path` has one attribute set."""
    return after_init(base, lambda self: setattr(self.get_submodule(path), name, value))


def with_config(base: Any, /, **fields: Any) -> Any:
    """A subclass that sees other config fields: values, or functions of the true config."""

    def __init__(self: Any, config: Any, *others: Any) -> None:
        update = {name: new(config) if callable(new) else new for name, new in fields.items()}
        base.__init__(self, config.model_copy(update=update), *others)

    return changed(base, __init__=__init__)


def _holding(holder: type, part: type) -> type | None:
    """`holder` with `part` in its place. A class names its parts in attributes called `*_type`."""
    if issubclass(part, holder):
        return part
    for name, held in vars(holder).items():
        if name.endswith("_type") and (replaced := _holding(held, part)):
            return changed(holder, **{name: replaced})
    return None


def _operations_with(part: type) -> tuple[str, Operations]:
    """The architecture that `part` belongs to, and all of its operations with `part` in place."""
    homes = (each.__module__.partition(f"{reference.__name__}.")[2] for each in part.__mro__)
    spec = next(filter(None, homes)).partition(".")[0]
    adapter = importlib.import_module(f"seqconform.impls.reference.{spec}.adapter")
    model_type = adapter.OPERATIONS[f"{spec}.model"].__self__  # the class of `from_weights`
    if (holder := _holding(model_type, part)) is None:
        raise TypeError(f"no `*_type` attribute leads from the model to {part.__name__}")
    return spec, adapter.operations(holder)


def mutate(part: type, /, *offered: Operation, **members: Any) -> Operations:
    """Override `members` in `part`, the model or a class in it. By default, offer the model."""
    spec, operations = _operations_with(changed(part, **members))
    names = [each.name for each in offered] or [f"{spec}.model"]
    return {name: operations[name] for name in names}


def untraced(part: type, /, **members: Any) -> Operations:
    """`mutate` for the model alone, with only the methods that all architectures have."""
    spec, operations = _operations_with(changed(part, **members))

    def build(*arguments: Any) -> SimpleNamespace:
        model = operations[f"{spec}.model"](*arguments)
        return SimpleNamespace(**{each.name: getattr(model, each.name) for each in MODEL_METHODS})

    return {f"{spec}.model": build}


class Call:
    """One call of an operation. Its arguments are attributes, under the contract's names."""

    def __init__(self, operation: Operation, arguments: Mapping[str, Any]) -> None:
        self.operation = operation
        self.arguments = arguments
        self._per_token = [each for each in operation.inputs if "T" in each.shape]

    def __getattr__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def length(self) -> int:
        """T, the number of tokens."""
        first = self._per_token[0]
        return self.arguments[first.name].shape[first.shape.index("T")]

    def but(self, **changes: Any) -> "Call":
        return Call(self.operation, {**self.arguments, **changes})

    def run(self, **changes: Any) -> Any:
        """What `reference` returns, with these arguments changed."""
        return reference.OPERATIONS[self.operation.name](*self.but(**changes).arguments.values())

    def cut(self, start: int, stop: int) -> "Call":
        """The call on the tokens [start:stop] alone."""
        before = {each.name: [slice(None)] * each.shape.index("T") for each in self._per_token}
        return self.but(**{n: self.arguments[n][*axes, start:stop] for n, axes in before.items()})

    def in_chunks(self, size: int, scan: Callable[["Call"], Scanned]) -> Scanned:
        """Run `scan` on each chunk, from the state that the one before it returned."""
        state, reads = self.state, []
        for start in range(0, self.length, size):
            out, state = scan(self.cut(start, start + size).but(state=state))
            reads.append(out)
        return torch.cat(reads, dim=self.operation.outputs[0].shape.index("T")), state


def wrap(operation: Operation, answer: Callable[[Call], Any]) -> Operations:
    """Offer `answer` in place of one operation."""
    names = [each.name for each in operation.inputs]

    def call(*arguments: Any) -> Any:
        return answer(Call(operation, dict(zip(names, arguments, strict=True))))

    return {operation.name: call}


def wrap_when(
    operation: Operation, taken: Callable[[Call], Any], answer: Callable[[Call], Any]
) -> Operations:
    """Offer `answer` on the path that `taken` selects, and right results on the others."""
    return wrap(operation, lambda c: answer(c) if taken(c) else c.run())


def after_call(operation: Operation, alter: Callable[[Any], object]) -> Operations:
    """Offer an operation whose result, such as a loaded model, `alter` changes in place."""

    def answer(c: Call) -> Any:
        result = c.run()
        alter(result)
        return result

    return wrap(operation, answer)


def spoiling(operation: Operation, spoil: Callable[[Call, Any], object]) -> Operations:
    """Offer right results, but without gradients let `spoil(call, results)` write to an input."""

    def answer(c: Call) -> Any:
        results = c.run()
        if not torch.is_grad_enabled():
            spoil(c, results)
        return results

    return wrap(operation, answer)


def rounded(x: Tensor, dtype: torch.dtype = torch.float16) -> Tensor:
    """`x` with the mantissa of `dtype`. Its range and its gradient stay as they are."""
    mantissa, exponent = torch.frexp(x.detach())
    return x + (torch.ldexp(mantissa.to(dtype).to(x.dtype), exponent) - x.detach())


def as_contiguous(x: Any) -> Any:
    """What a kernel that ignores strides reads in place of `x`."""
    if not isinstance(x, Tensor) or not x.is_floating_point() or x.is_contiguous():
        return x
    return x.as_strided([x.numel()], [1]).view(x.shape)


def with_gradient(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`x`, with `change` applied to the gradient that flows back through it."""
    x = x.clone()
    if x.requires_grad:
        x.register_hook(change)
    return x


def buffers() -> Callable[[Tensor], Tensor]:
    """A function that returns each tensor in the one buffer that it keeps for that shape."""
    kept: dict[torch.Size, Tensor] = {}
    return lambda x: x if x.requires_grad else kept.setdefault(x.shape, x).copy_(x)


def with_first_weights(method: Function) -> Function:
    """`method`, run on a copy of the model as it was at the first call."""

    def call(model: Any, *arguments: Any) -> Any:
        if "packed" not in vars(model):
            vars(model)["packed"] = copy.deepcopy(model)
        return method(vars(model)["packed"], *arguments)

    return call
