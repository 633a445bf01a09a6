"""Sliding-window attention that visits only the keys in reach."""

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import check_shapes, require_shape
from seqconform.impls.compiled.operators import Operator
from seqconform.impls.compiled.prizma.library import OPERATIONS_LIBRARY


def _sizes(q: Tensor, k: Tensor) -> tuple[int, ...]:
    batch, heads, length, width = q.shape
    return batch, heads, length, k.shape[2] - length, width


def _forward(q: Tensor, k: Tensor, v: Tensor, window: int, absent: Tensor | None) -> list[Tensor]:
    sizes = check_shapes(q=(q, "B H T D"), k=(k, "B H S D"), v=(v, "B H S D"))
    if sizes["S"] < sizes["T"]:
        raise ValueError(f"k has {sizes['S']} rows, but needs one for each of {sizes['T']} queries")
    require_shape("absent", absent, sizes["B"])
    out = torch.empty_like(q)
    OPERATIONS_LIBRARY.call("window_forward", q, k, v, absent, out, *_sizes(q, k), window)
    return [out]


def _backward(
    d_outputs: list[Tensor], q: Tensor, k: Tensor, v: Tensor, window: int, absent: Tensor | None
) -> list[Tensor]:
    gradients = [torch.empty_like(each) for each in (q, k, v)]
    OPERATIONS_LIBRARY.call(
        "window_backward", d_outputs[0], q, k, v, absent, *gradients, *_sizes(q, k), window
    )
    return gradients


WINDOW = Operator("prizma_window", _forward, _backward, indices=("absent",))
