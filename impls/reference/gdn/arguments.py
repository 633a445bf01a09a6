"""Refuses calls that are outside the contracts of `gdn` and `kda`."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from seqconform import Operation
from seqconform.spec.operation import bind_sizes

Results = tuple[Tensor, Tensor]  # a value for each token, and what the sequences carry on
Kernel = Callable[..., Results]


def checked(operation: Operation, kernel: Kernel) -> Kernel:
    """`kernel`, once the arguments have the shapes that `operation` gives them."""

    def call(*arguments: Any) -> Results:
        if len(arguments) != len(operation.inputs):
            names = ", ".join(value.name for value in operation.inputs)
            raise TypeError(f"{operation.name} takes {names}, not {len(arguments)} arguments")
        sizes: dict[str, int] = {}
        for value, argument in zip(operation.inputs, arguments, strict=True):
            if isinstance(argument, Tensor):
                sizes = bind_sizes(value, tuple(argument.shape), sizes)
        if "H" in sizes and (sizes["H"] == 0 or sizes["G"] % sizes["H"]):
            raise ValueError(f"v's {sizes['G']} heads must be a multiple of k's {sizes['H']}")
        return kernel(*arguments)

    return call


def _integers(name: str, x: Tensor) -> list[int]:
    if x.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int64 or int32, not {x.dtype}")
    return x.tolist()


def checked_lengths(offsets: Tensor, tokens: int) -> list[int]:
    edges = _integers("offsets", offsets)
    if edges[0] != 0 or edges[-1] != tokens:
        raise ValueError(f"offsets must run from 0 to T={tokens}, not {edges[0]} to {edges[-1]}")
    for start, end in pairwise(edges):
        if end < start:
            raise ValueError(f"offsets must never fall, but {end} follows {start}")
    return [end - start for start, end in pairwise(edges)]


def check_slots(slots: Tensor, pool_size: int) -> None:
    taken = set()
    for slot in _integers("slots", slots):
        if not -1 <= slot < pool_size:
            raise ValueError(f"slots must be from -1 to {pool_size - 1}, not {slot}")
        if slot >= 0 and slot in taken:
            raise ValueError(f"slots must be distinct, but {slot} is given twice")
        taken.add(slot)
