"""Finds where a model's weights lie, for a kernel that runs many of its modules in one call."""

from collections.abc import Collection, Iterable
from itertools import chain, repeat
from operator import attrgetter, contains, itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

_HOOKS = itemgetter("_forward_hooks", "_forward_pre_hooks")
_FORM = attrgetter("dtype", "shape", "is_cpu")
_REQUIRES_GRAD = attrgetter("requires_grad")


class WeightTable:
    """Remembers the structure that a model was built with, but no module and no tensor.

    `find` runs once per decoded token, so it reads the modules' own dicts and loops in C where it
    can: `Module.__getattr__` alone would cost more than the arithmetic of a small model.
    """

    def __init__(self, model: nn.Module, names: Iterable[str], types: Collection[type]) -> None:
        """`names` are the tensors wanted, and `types` the modules that the kernel stands in for."""
        places = {"": 0}
        self._children: list[tuple[int, str]] = []  # the parent's place, and the name in it
        self._types: list[type | None] = []
        self._tensors: list[tuple[int, str, str]] = []
        self._forms: dict[torch.dtype, list[Any]] = {torch.float32: [], torch.float64: []}
        self._no_bias: list[int] = []
        for name in names:
            *path, leaf = name.split(".")
            module, prefix = model, ""
            for child in path:
                module, parent, prefix = getattr(module, child), places[prefix], f"{prefix}.{child}"
                if prefix not in places:
                    places[prefix] = len(places)
                    self._children.append((parent, child))
                    self._types.append(type(module) if type(module) in types else None)
                    if isinstance(module, nn.Linear) and module.bias is None:
                        self._no_bias.append(places[prefix])
            tensor = getattr(module, leaf)
            kind = "_parameters" if isinstance(tensor, nn.Parameter) else "_buffers"
            self._tensors.append((places[prefix], kind, leaf))
            for dtype, forms in self._forms.items():
                forms.append(
                    (dtype if tensor.is_floating_point() else torch.int64, tensor.shape, True)
                )

    def find(self, model: nn.Module) -> list[Tensor] | None:
        """The tensors as they are now, or None if the modules have to be called one by one.

        That is so for a gradient, and for whatever a kernel would overlook or misread: a hook, a
        replaced or parametrised layer, a tensor that is not dense and on the CPU, or weights that
        are not all float32 or all float64.
        """
        modules, fields = [], [vars(model)]
        try:
            for parent, name in self._children:
                modules.append(module := fields[parent]["_modules"][name])
                fields.append(vars(module))
            tensors = [fields[place][kind][name] for place, kind, name in self._tensors]
            as_built = (
                list(map(type, modules)) == self._types
                and list(map(_FORM, tensors)) in self._forms.values()
                and all(map(Tensor.is_contiguous, tensors))
                and all(fields[place]["_parameters"]["bias"] is None for place in self._no_bias)
            )
        except (KeyError, AttributeError, TypeError):  # a module or a tensor has been removed
            return None
        hooked = (
            any(chain.from_iterable(map(_HOOKS, fields[1:])))
            or any(map(contains, fields[1:], repeat("forward")))
            or torch_modules._global_forward_hooks
            or torch_modules._global_forward_pre_hooks
        )
        training = torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, tensors))
        return tensors if as_built and not (hooked or training) else None
