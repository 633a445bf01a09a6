"""Rounding as a bfloat16 GPU kernel has it: narrow operands and results, and float32 sums."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from impls.catalog import Operations

_PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.bmm.default)


def _rounded(x: Tensor) -> Tensor:
    return x.bfloat16().to(x.dtype)


class _NarrowProducts(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _PRODUCTS:
            return _rounded(func(*map(_rounded, args)))
        return func(*args, **(kwargs or {}))


def with_narrow_products(operations: Operations) -> Operations:
    def narrowed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with _NarrowProducts():  # type: ignore[no-untyped-call]
                return tree_map_only(Tensor, Tensor.bfloat16, function(*arguments))

        return call

    return {name: narrowed(function) for name, function in operations.items()}
