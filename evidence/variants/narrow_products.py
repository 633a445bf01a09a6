"""Matrix products as tensor cores compute them: narrow operands, and float32 sums.

The dtype of an operation's arguments, or of a model's weights, selects the rounding. Float32 gets
TF32 operands and float32 results. A 16-bit dtype gets operands and results of that dtype, even
where the code has widened its tensors. The rounding is part of the autograd graph, so the products
of the backward pass have it too.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from evidence.catalog import Operations

TF32 = ("tf32",)
SIXTEEN_BITS = ("float16", "bfloat16")

Rounding = Callable[[Tensor], Tensor]  # float32 in and out

# By product, where its two factors are among the arguments. The others are added, or are options.
_FACTORS: dict[Any, tuple[int, int]] = {
    **dict.fromkeys((torch.matmul, Tensor.matmul, Tensor.__matmul__, F.linear, F.conv1d), (0, 1)),
    **dict.fromkeys((torch.mm, Tensor.mm, torch.bmm, Tensor.bmm), (0, 1)),
    **dict.fromkeys((torch.addmm, Tensor.addmm, torch.baddbmm, Tensor.baddbmm), (1, 2)),
    torch.einsum: (1, 2),
}


def _to_tf32(x: Tensor) -> Tensor:
    """Round away the last 13 of the 23 mantissa bits: to nearest, with ties away from zero."""
    rounded = ((x.view(torch.int32) + (1 << 12)) & -(1 << 13)).view(torch.float32)
    return torch.where(x.isnan(), x, rounded)


def _to_float16(x: Tensor) -> Tensor:
    """An intermediate too large for float16 keeps as many bits, as if it had been scaled to fit."""
    rounded = x.half().float()
    overflowed = rounded.isinf()
    return torch.where(overflowed, _to_tf32(x), rounded) if overflowed.any() else rounded


def _to_bfloat16(x: Tensor) -> Tensor:
    return x.bfloat16().float()


# By dtype: the rounding of a product's factors, and of its result.
_ROUNDINGS: dict[torch.dtype, tuple[Rounding, Rounding]] = {
    torch.float32: (_to_tf32, torch.clone),
    torch.float16: (_to_float16, _to_float16),
    torch.bfloat16: (_to_bfloat16, _to_bfloat16),
}


class _Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, of_value: Rounding, of_gradient: Rounding) -> Tensor:
        ctx.of_gradient = of_gradient
        return of_value(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.of_gradient(gradient), None, None


def _round(x: Tensor, of_value: Rounding, of_gradient: Rounding) -> Tensor:
    return _Round.apply(x, of_value, of_gradient)  # type: ignore[no-untyped-call]


def cast_floats(values: Any, dtype: torch.dtype) -> Any:
    return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, values)


class _TensorCores(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.of_factor, self.of_result = _ROUNDINGS[dtype]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORS:
            return self.product(func, *args, **(kwargs or {}))
        if func is F.scaled_dot_product_attention:
            return self.attention(*args, **(kwargs or {}))
        if func is torch.linalg.solve_triangular:
            return self.solve(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def product(self, func: Any, *arguments: Any, **options: Any) -> Tensor:
        """Going backwards the roles swap: the result's gradient is a factor of two products."""
        wide = [each.float() if isinstance(each, Tensor) else each for each in arguments]
        for place in _FACTORS[func]:
            wide[place] = _round(wide[place], self.of_factor, self.of_result)
        result = _round(func(*wide, **options), self.of_result, self.of_factor)
        return result.to(arguments[_FACTORS[func][0]].dtype)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor) -> Tensor:
        """Spelled out, because torch's CPU kernel hides its two products."""
        scores = self.product(torch.matmul, q.float(), k.mT) * q.shape[-1] ** -0.5
        shares = scores.masked_fill(~attn_mask, -torch.inf).softmax(-1)
        return self.product(torch.matmul, shares, v).to(v.dtype)

    def solve(self, a: Tensor, b: Tensor, *, upper: bool, unitriangular: bool = False) -> Tensor:
        """Substitution stays in float32, but the gradient of `a` is a product with the solution."""
        solved = functools.partial(
            torch.linalg.solve_triangular, a.detach(), upper=upper, unitriangular=unitriangular
        )
        if not a.requires_grad:
            return solved(b)
        zero = a - a.detach()  # carries the gradient
        zero = zero.triu(int(unitriangular)) if upper else zero.tril(-int(unitriangular))
        return solved(b - self.product(torch.matmul, zero, solved(b.detach())))


class _Model:
    """Has the methods of `model`, each run on tensor cores."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model, self.dtype = model, dtype

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.model, name)
        return functools.partial(_run, self.dtype, found) if callable(found) else found


def _run(dtype: torch.dtype, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with _TensorCores(dtype):
        return function(*arguments, **options)


def on_tensor_cores(operations: Operations) -> Operations:
    """The same operations with rounded products. Each returns the dtype that it was given."""

    def call(name: str, *arguments: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
        dtype = next((x.dtype for x in tensors if x.is_floating_point()), None)
        if dtype is None:
            return operations[name](*arguments)
        if name.endswith(".model"):
            return _Model(operations[name](*arguments), dtype)
        return cast_floats(_run(dtype, operations[name], *arguments), dtype)

    return {name: functools.partial(call, name) for name in operations}
