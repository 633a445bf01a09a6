"""Makes a pair of functions that call kernels into one differentiable torch operator.

    def _forward(x: Tensor, factor: float) -> list[Tensor]:
        out = torch.empty_like(x)
        LIBRARY.call("scale", x, out, x.numel(), factor)
        return [out]

    def _backward(d_outputs: list[Tensor], x: Tensor, factor: float) -> list[Tensor]: ...

    _scale = Operator("scale", _forward, _backward)
    (out,) = _scale(x, 2.0)

Both functions receive contiguous tensors, with 16-bit floats widened to float32; the caller narrows
the results. `backward` returns one gradient for each float tensor among the arguments, in order.
An int64 tensor is accepted only for a parameter that `indices` names.

If the last parameter is `noting`, the operator sets it to whether a gradient may follow. `forward`
then returns one more tensor, its notes, which only `backward` gets: in place of their gradient.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import compute_dtype, needs_gradient
from seqconform.impls.compiled.native import shapes_only

Function = Callable[..., list[Tensor]]


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _prepared(name: str, value: Any, is_index: bool) -> Any:
    if not isinstance(value, Tensor):
        return value
    if is_index:
        return value.long().contiguous()
    dtype = compute_dtype(name, value)
    return (value if value.dtype == dtype else value.to(dtype)).contiguous()


def _register(name: str, function: Function) -> Any:
    @functools.wraps(function)
    def fake(*arguments: Any) -> list[Tensor]:
        with shapes_only():
            return function(*arguments)

    operator = torch.library.custom_op(f"seqconform::{name}", function, mutates_args=())
    operator.register_fake(fake)
    return operator


class Operator:
    """`torch.ops.seqconform.<name>`. A second derivative raises.

    torch's dispatcher costs more than a small kernel does, so outside torch.compile a call goes
    around it.
    """

    def __init__(
        self, name: str, forward: Function, backward: Function, indices: tuple[str, ...] = ()
    ) -> None:
        names = inspect.signature(forward).parameters
        self._parameters = [(each, each in indices) for each in names if each != "noting"]
        self._takes_notes = "noting" in names
        self.forward, self.backward = forward, backward
        self.registered = _register(name, forward)
        self.registered_backward = _register(f"{name}_backward", backward)
        gradients = functools.partial(self.gradients, self.registered_backward)
        self.registered.register_autograd(gradients, setup_context=self.save)

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        pairs = zip(self._parameters, arguments, strict=True)
        prepared = [_prepared(name, value, is_index) for (name, is_index), value in pairs]
        trains = needs_gradient(*(value for value in prepared if isinstance(value, Tensor)))
        function: Function = self.registered
        if not torch.compiler.is_compiling():
            function = functools.partial(_Direct.apply, self) if trains else self.forward
        return function(*prepared, trains)[:-1] if self._takes_notes else function(*prepared)

    def save(self, ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        notes = output[-1:] if self._takes_notes else []
        ctx.mark_non_differentiable(*notes)
        ctx._materialize_non_diff_grads = False
        ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)), *notes)
        ctx.inputs = [Tensor if isinstance(value, Tensor) else value for value in inputs]

    def gradients(
        self, backward: Function, ctx: Any, d_outputs: Sequence[Tensor]
    ) -> tuple[Tensor | None, ...]:
        saved = iter(ctx.saved_tensors)
        inputs = [next(saved) if value is Tensor else value for value in ctx.inputs]
        given = [*d_outputs[:-1], *saved] if self._takes_notes else d_outputs
        gradients = iter(backward([each.contiguous() for each in given], *inputs))
        return tuple(next(gradients) if _is_float(value) else None for value in inputs)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.operator = operator
        outputs = operator.forward(*inputs)
        operator.save(ctx, inputs, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        # Under create_graph the registered operator leaves a node that refuses a second derivative.
        operator = ctx.operator
        backward = operator.registered_backward if torch.is_grad_enabled() else operator.backward
        return None, *operator.gradients(backward, ctx, d_outputs)
