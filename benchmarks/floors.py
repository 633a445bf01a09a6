"""What a case would cost if it did nothing but its matrix products, or read its weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from benchmarks.case import FLOOR, Contender, Prepare, Setup, ready
from seqconform.impls.compiled.layers import linear

Route = Callable[[Tensor, Tensor], Callable[[], Tensor]]  # from x and a weight to their product


class Product(NamedTuple):
    rows: int
    inputs: int
    outputs: int


def with_gradients(products: Sequence[Product]) -> list[Product]:
    """Each product, and the two that its backward pass needs."""
    return [
        Product(*sizes)
        for rows, inputs, outputs in products
        for sizes in ((rows, inputs, outputs), (rows, outputs, inputs), (outputs, rows, inputs))
    ]


class DenseLayers(TorchFunctionMode):
    """Lists the dense layers that eager code runs inside it."""

    def __init__(self) -> None:
        super().__init__()
        self.products: list[Product] = []
        self.weights: dict[int, int] = {}  # the elements of each parameter used, by its address

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear:
            outputs, inputs = args[1].shape
            self.products.append(Product(args[0].numel() // inputs, inputs, outputs))
        self.weights |= {it.data_ptr(): it.numel() for it in args if isinstance(it, nn.Parameter)}
        return func(*args, **(kwargs or {}))


def _packed_onednn(x: Tensor, weight: Tensor) -> Callable[[], Tensor]:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
    return lambda: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")


def _routes(setup: Setup) -> dict[str, Route]:
    routes: dict[str, Route] = {"torch": lambda x, weight: lambda: F.linear(x, weight)}
    if not setup.on_gpu:
        routes["compiled's product"] = lambda x, weight: lambda: linear(x, weight)
        if torch.backends.mkldnn.is_available():
            routes["oneDNN, packed"] = _packed_onednn
    return routes


def _in_turn(calls: Sequence[Callable[[], Tensor]], times: int = 1) -> Prepare:
    def run() -> None:
        for call in [*calls] * times:
            call()

    return ready(run)


def products_floor(
    products: Sequence[Product], setup: Setup, dtype: torch.dtype = torch.float32
) -> Contender:
    """Each product has a weight of its own; products of one shape share their input."""
    products = [each for each in products if each.rows]
    draw = functools.partial(torch.randn, device=setup.device, dtype=dtype)
    xs = {each[:2]: draw(each[:2]) for each in set(products)}
    pairs = [(xs[rows, inputs], draw(outputs, inputs)) for rows, inputs, outputs in products]
    routes = _routes(setup).items()
    return Contender(FLOOR, {name: _in_turn([via(*it) for it in pairs]) for name, via in routes})


def reading_floor(elements: int, steps: int, setup: Setup) -> Contender:
    """Reading `elements` floats once per step, as one matrix."""
    width = 1024
    weight = torch.randn(elements // width, width, device=setup.device)
    x = torch.randn(1, width, device=setup.device)
    calls = {name: via(x, weight) for name, via in _routes(setup).items()} | {"sum": weight.sum}
    return Contender(FLOOR, {name: _in_turn([call], steps) for name, call in calls.items()})
