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
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from impls.compiled.checks import compute_dtype, needs_gradient
from impls.compiled.native import shapes_only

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
    """`torch.ops.seqconform.<name>`. A second derivative raises."""

    def __init__(
        self, name: str, forward: Function, backward: Function, indices: tuple[str, ...] = ()
    ) -> None:
        self._parameters = [
            (each, each in indices) for each in inspect.signature(forward).parameters
        ]
        self._forward = forward
        self._backward = _register(f"{name}_backward", backward)
        self.registered = _register(name, forward)
        self.registered.register_autograd(self._gradients, setup_context=self._save)

    def __call__(self, *arguments: Any) -> list[Tensor]:
        prepared = [
            _prepared(name, value, is_index)
            for (name, is_index), value in zip(self._parameters, arguments, strict=True)
        ]
        tensors = [value for value in prepared if isinstance(value, Tensor)]
        if needs_gradient(*tensors) or torch.compiler.is_compiling():
            return self.registered(*prepared)
        return self._forward(*prepared)  # the dispatcher would cost more than a small kernel

    @staticmethod
    def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))
        ctx.inputs = [Tensor if isinstance(value, Tensor) else value for value in inputs]

    def _gradients(self, ctx: Any, d_outputs: list[Tensor]) -> tuple[Tensor | None, ...]:
        saved = iter(ctx.saved_tensors)
        inputs = [next(saved) if value is Tensor else value for value in ctx.inputs]
        gradients = iter(self._backward([each.contiguous() for each in d_outputs], *inputs))
        return tuple(next(gradients) if _is_float(value) else None for value in inputs)
