"""Unit length and the feature maps."""

from collections.abc import Mapping

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import check_indices
from seqconform.impls.compiled.layers import linear, row_count
from seqconform.impls.compiled.operators import Operator
from seqconform.impls.compiled.prizma.library import OPERATIONS_LIBRARY
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prizma import features as eager
from seqconform.spec.prizma.config import L2_EPSILON


def _unit_forward(x: Tensor) -> list[Tensor]:
    out = torch.empty_like(x)
    OPERATIONS_LIBRARY.call("unit_forward", x, out, row_count(x), x.shape[-1], L2_EPSILON)
    return [out]


def _unit_backward(d_outputs: list[Tensor], x: Tensor) -> list[Tensor]:
    d_x = torch.empty_like(x)
    OPERATIONS_LIBRARY.call(
        "unit_backward", d_outputs[0], x, d_x, row_count(x), x.shape[-1], L2_EPSILON
    )
    return [d_x]


def _product_sizes(x: Tensor, factors: Tensor, first: Tensor) -> tuple[int, ...]:
    return row_count(x), x.shape[-1], factors.shape[-1], first.shape[0]


def _products_forward(x: Tensor, factors: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
    if first.ndim != 1 or first.shape != second.shape:
        shapes = f"{list(first.shape)} and {list(second.shape)}"
        raise ValueError(f"buffers must hold two index lists of one length, not {shapes}")
    for indices in (first, second):
        check_indices("buffers", indices, factors.shape[-1])
    out = x.new_empty(*x.shape[:-1], x.shape[-1] + first.shape[0])
    sizes = _product_sizes(x, factors, first)
    OPERATIONS_LIBRARY.call("products_forward", x, factors, first, second, out, *sizes)
    return [out]


def _products_backward(
    d_outputs: list[Tensor], x: Tensor, factors: Tensor, first: Tensor, second: Tensor
) -> list[Tensor]:
    (d_out,), d_factors = d_outputs, torch.zeros_like(factors)
    sizes = _product_sizes(x, factors, first)
    OPERATIONS_LIBRARY.call("products_backward", d_out, factors, first, second, d_factors, *sizes)
    return [d_out[..., : x.shape[-1]].clone(memory_format=torch.contiguous_format), d_factors]


UNIT = Operator("prizma_unit", _unit_forward, _unit_backward)
PRODUCTS = Operator(
    "prizma_products", _products_forward, _products_backward, indices=("first", "second")
)


def unit(x: Tensor) -> Tensor:
    return UNIT(x)[0].to(x.dtype)


def feature_map(x: Tensor, kind: str, buffers: Mapping[str, Tensor]) -> Tensor:
    wide = widened(x)
    match kind:
        case "quad2":
            (wide,) = PRODUCTS(wide, wide, buffers["feat_I"], buffers["feat_J"])
        case "quad2_lowrank":
            factors = linear(wide, widened(buffers["feat_P"]).T)
            (wide,) = PRODUCTS(wide, factors, buffers["feat_I_lr"], buffers["feat_J_lr"])
        case "rand_linear":
            wide = linear(wide, widened(buffers["W_rand"]).T)
        case _:
            return eager.feature_map(x, kind, buffers)  # returns x, or refuses the kind
    return unit(wide).to(x.dtype)
