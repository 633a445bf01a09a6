"""Finds where a model's weights lie, for a kernel that runs many of its modules in one call."""

from array import array
from collections.abc import Collection, Iterable
from itertools import chain, repeat
from operator import attrgetter, contains, itemgetter

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from spec.tensor import TensorSpec

_HOOKS = itemgetter("_forward_hooks", "_forward_pre_hooks")
_BACKWARD = itemgetter("_backward_hooks", "_backward_pre_hooks")
_FORM = attrgetter("dtype", "shape", "is_cpu", "layout")
_REQUIRES_GRAD = attrgetter("requires_grad")
_PLAIN = frozenset((Tensor, nn.Parameter))  # a subclass may hold its values elsewhere


class WeightTable:
    """Remembers the structure that a kernel expects, but no module and no tensor.

    `find` runs once per decoded token, so it reads the modules' own dicts and loops in C where it
    can: `Module.__getattr__` alone would cost more than the arithmetic of a small model.
    """

    def __init__(self, wanted: Iterable[tuple[str, TensorSpec]], types: Collection[type]) -> None:
        """`wanted` names the tensors, and `types` the modules that the kernel stands in for."""
        places, entries = {"": 0}, list(wanted)
        self._types = frozenset(types)
        self._children: list[tuple[int, str]] = []  # the parent's place, and the name in it
        self._tensors: list[tuple[int, str, str]] = []
        for name, entry in entries:
            *path, leaf = name.split(".")
            prefix = ""
            for child in path:
                parent, prefix = places[prefix], f"{prefix}.{child}"
                if prefix not in places:
                    places[prefix] = len(places)
                    self._children.append((parent, child))
            kind = "_parameters" if entry.role == "parameter" else "_buffers"
            self._tensors.append((places[prefix], kind, leaf))
        weighted, biased = (
            {place for place, _, leaf in self._tensors if leaf == name}
            for name in ("weight", "bias")
        )
        self._no_bias = list(weighted - biased)
        self._forms = {
            real: [
                (torch.int64 if entry.role == "indices" else real, entry.shape, True, torch.strided)
                for _, entry in entries
            ]
            for real in (torch.float32, torch.float64)
        }

    def as_built(self, model: nn.Module) -> list[Tensor] | None:
        """The tensors as they are now, or None after a change that a kernel or a graph would miss.

        Such are a hook, and a replaced, pruned or parametrised layer.
        """
        modules, fields = [], [vars(model)]
        try:
            for parent, name in self._children:
                modules.append(module := fields[parent]["_modules"][name])
                fields.append(vars(module))
            tensors = [fields[place][kind][name] for place, kind, name in self._tensors]
        except (KeyError, TypeError):  # a module or a tensor has been removed
            return None
        changed = (
            not self._types.issuperset(map(type, modules))
            or not _PLAIN.issuperset(map(type, tensors))
            or any(fields[place]["_parameters"].get("bias") is not None for place in self._no_bias)
            or any(chain.from_iterable(map(_HOOKS, fields[1:])))
            or any(map(contains, fields[1:], repeat("forward")))
            or torch_modules._global_forward_hooks
            or torch_modules._global_forward_pre_hooks
            or (torch.is_grad_enabled() and any(chain.from_iterable(map(_BACKWARD, fields[1:]))))
        )
        return None if changed else tensors

    def find(self, model: nn.Module) -> list[Tensor] | None:
        """The tensors of `as_built`, or None if the modules have to be called one by one.

        That is also so for a gradient, under autocast, and for what a kernel would misread: a
        tensor of another shape or off the CPU, or weights that are not all float32 or all float64.
        A strided tensor is copied, so the caller must hold the list until its kernel returns.
        """
        tensors = self.as_built(model)
        if tensors is None or list(map(_FORM, tensors)) not in self._forms.values():
            return None
        training = torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, tensors))
        if training or torch.is_autocast_enabled("cpu"):
            return None
        return list(map(Tensor.contiguous, tensors))


def addresses(tensors: Iterable[Tensor]) -> bytes:
    """A struct of pointers, for `Library.call`."""
    return array("Q", map(Tensor.data_ptr, tensors)).tobytes()
