"""Hands a module's config and weights to the kernels of prisme.cpp."""

import functools
import struct
from array import array
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from impls.compiled.native import Library
from spec.prisme.actions import action_cost
from spec.prisme.config import CLIP_EPSILON, RMS_EPSILON, PrismeConfig
from spec.prisme.weights import weight_layout

LIBRARY = Library(Path(__file__).with_name("prisme.cpp"))

# The order of `struct Config`.
_SIZES = (
    *("vocab", "d_model", "n_layers", "n_heads", "n_kv_heads", "head_dim", "d_ff"),
    *("workspace_width", "workspace_heads", "workspace_ff", "max_budget"),
)
_SETTINGS = ("eta_max", "clip", "cost_weight", "risk_weight")


def fusable(x: Tensor) -> bool:
    """Whether the fused kernels take x. They have no backward pass.

    It asks for the grad mode and not for `requires_grad`, so that the head runs the same code at
    every budget even if only the workspace trains.
    """
    return not torch.is_grad_enabled() and x.is_cpu and x.dtype in (torch.float32, torch.float64)


def costs(config: PrismeConfig, positions: Any, dtype: torch.dtype) -> Tensor:
    """[T,2]: c(a) of a single and of a pair."""
    table = action_cost(config, np.array([1.0, 2.0]), np.asarray(positions, np.float64)[:, None])
    return torch.from_numpy(table).to(dtype)


class Kernel:
    """A kernel whose arguments are a tensor, the config, a table of weights, and then others.

    The table holds the tensors under `prefixes`, in the layout's order. It is gathered at every
    call, so the kernel always sees the weights as they are now. `owner` is the prefix of the
    module that is passed.
    """

    def __init__(self, name: str, owner: str, *prefixes: str) -> None:
        self.name = name
        self._owner = owner
        self._prefixes = tuple(owner + prefix for prefix in prefixes or ("",))

    def __call__(self, module: nn.Module, first: Tensor, *others: Tensor | int) -> None:
        packed, getter, shapes = _plan(module.config, self._owner, self._prefixes)
        dtype = first.dtype
        weights = [  # holds any contiguous copy until the kernel returns
            _checked(name, weight, shape, dtype)
            for (name, shape), weight in zip(shapes, getter(module), strict=True)
        ]
        table = torch.frombuffer(array("q", map(Tensor.data_ptr, weights)), dtype=torch.int64)
        LIBRARY.call(self.name, first, packed, table, *others)


def _checked(name: str, weight: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if weight.shape != shape or weight.dtype != dtype or not weight.is_cpu:
        raise ValueError(
            f"{name} must be {dtype} {list(shape)} on the CPU, but is {weight.dtype} "
            f"{list(weight.shape)} on {weight.device}"
        )
    return weight.contiguous()


@functools.lru_cache(maxsize=64)
def _plan(
    config: PrismeConfig, owner: str, prefixes: tuple[str, ...]
) -> tuple[Tensor, Any, list[tuple[str, tuple[int, ...]]]]:
    settings = (*attrgetter(*_SETTINGS)(config), RMS_EPSILON, CLIP_EPSILON)
    packed = struct.pack(f"{len(_SIZES)}q{len(settings)}d", *attrgetter(*_SIZES)(config), *settings)
    layout = weight_layout(config).items()
    shapes = [(name, tensor.shape) for name, tensor in layout if name.startswith(prefixes)]
    getter = attrgetter(*(name.removeprefix(owner) for name, _ in shapes))
    return torch.frombuffer(bytearray(packed), dtype=torch.int64), getter, shapes
