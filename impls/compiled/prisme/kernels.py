"""Hands a module's config and weights to the kernels of prisme.cpp."""

import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from seqconform.impls.compiled.checks import is_native
from seqconform.impls.compiled.native import Library
from seqconform.impls.compiled.prisme.layers import BUILDING_BLOCKS
from seqconform.impls.compiled.weight_table import WeightTable, addresses
from seqconform.impls.reference.prisme import catalog
from seqconform.spec.prisme.config import CLIP_EPSILON, RMS_EPSILON, PrismeConfig
from seqconform.spec.prisme.weights import weight_layout

LIBRARY = Library(Path(__file__).with_name("prisme.cpp"))

# The order of `struct Config`.
_SIZES = (
    *("d_model", "n_layers", "n_heads", "n_kv_heads", "head_dim", "d_ff"),
    *("workspace_width", "workspace_heads", "workspace_ff", "max_budget"),
)
_SETTINGS = ("eta_max", "clip", "cost_weight", "risk_weight")


def costs(config: PrismeConfig, positions: Sequence[int], dtype: torch.dtype) -> Tensor:
    """[T,2]: c(a) of a single and of a pair."""
    table = catalog.cost(config, np.array([1.0, 2.0]), np.asarray(positions, np.float64)[:, None])
    return torch.from_numpy(table).to(dtype)


class Kernel:
    """A kernel whose arguments are a tensor, the config, a table of weights, and then others.

    The table holds the tensors under `prefixes`, in the layout's order. `owner` is the prefix of
    the module that is passed, and `types` are the modules that the kernel stands in for, apart
    from the building blocks.
    """

    def __init__(self, name: str, types: Iterable[type], owner: str, *prefixes: str) -> None:
        self.name = name
        self._types = frozenset((*types, *BUILDING_BLOCKS))
        self._owner = owner
        self._prefixes = tuple(owner + prefix for prefix in prefixes)

    def bind(self, module: nn.Module, like: Tensor) -> Callable[..., None] | None:
        """The kernel on the weights as they are now, or None if the modules must be called."""
        replaced = self._owner and type(module) not in self._types
        if not is_native(like) or torch.is_grad_enabled() or replaced:
            return None
        packed, table = _plan(module.config, self._types, self._owner, self._prefixes)
        weights = table.find(module)
        if weights is None or weights[0].dtype != like.dtype:
            return None
        return lambda x, *rest: LIBRARY.call(self.name, x, packed, addresses(weights), *rest)


@functools.lru_cache(maxsize=64)
def _plan(
    config: PrismeConfig, types: frozenset[type], owner: str, prefixes: tuple[str, ...]
) -> tuple[bytes, WeightTable]:
    settings = (*attrgetter(*_SETTINGS)(config), RMS_EPSILON, CLIP_EPSILON)
    packed = struct.pack(f"{len(_SIZES)}q{len(settings)}d", *attrgetter(*_SIZES)(config), *settings)
    layout = weight_layout(config).items()
    wanted = [(name.removeprefix(owner), it) for name, it in layout if name.startswith(prefixes)]
    return packed, WeightTable(wanted, types)
