"""Runs torch code with noise in place of rounding, to show how far rounding moves its results."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from .interference import eagerly

_PRODUCTS = {
    *("linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum", "_grouped_mm"),
    *("conv1d", "embedding", "scaled_dot_product_attention"),
}
_CHOICES = {"topk", "sort", "argsort", "argmax"}
_TIE_BREAK = 2.0**-20  # as a share of a score: it only reorders those that are all but equal
_NEAR_ZERO = 1e-20  # scores of exactly 0 have no share to move by


@contextlib.contextmanager
def nudged(torch: Any, dtype: str, size: float, seed: int) -> Iterator[None]:
    """Multiply each product of `dtype` by 1 + size × a normal draw, and break ties at random."""
    generator = torch.Generator().manual_seed(seed)

    def draws(like: Any) -> Any:
        return torch.randn(like.shape, generator=generator, device="cpu").to(like.device)

    def choose(function: Any, scores: Any, *others: Any, **options: Any) -> Any:
        noise = math.copysign(_TIE_BREAK, size) * draws(scores)
        chosen = function(scores.float() * (1 + noise) + _NEAR_ZERO * noise, *others, **options)
        if not isinstance(chosen, tuple):
            return chosen
        return type(chosen)((chosen[0].to(scores.dtype), chosen[1]))

    def run(_mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), kwargs or {}
        if name in _CHOICES and args and args[0].is_floating_point() and "out" not in options:
            return choose(function, *args, **options)
        result = function(*args, **options)
        if name not in _PRODUCTS or result.dtype != getattr(torch, dtype) or _is_outer(name, args):
            return result
        return (result.float() * (1 + size * draws(result))).to(result.dtype)

    mode = type("Nudged", (torch.overrides.TorchFunctionMode,), {"__torch_function__": run})
    with eagerly(torch), mode():
        yield


def _is_outer(name: str, operands: Any) -> bool:
    """Such a product makes rotary angles, where noise would be far more than any rounding."""
    if name == "einsum":
        return all(getattr(each, "ndim", 1) == 1 for each in operands)
    return "matmul" in name and bool(operands) and operands[0].shape[-1] == 1
