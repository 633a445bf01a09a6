"""Finds where a model's weights lie, for a kernel that runs many of its modules in one call."""

import struct
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from seqconform.impls.torch_internals import has_global_forward_hooks, same_form_as
from seqconform.spec.tensor import TensorSpec

_BACKWARD_HOOKS = itemgetter("_backward_hooks", "_backward_pre_hooks")
_FORM = attrgetter("dtype", "shape", "is_cpu", "layout")
_REQUIRES_GRAD = attrgetter("requires_grad")
_PLAIN = frozenset((Tensor, nn.Parameter))  # a subclass may hold its values elsewhere


def _are_plain(tensors: list[Tensor]) -> bool:
    return _PLAIN.issuperset(map(type, tensors))


class WeightTable:
    """Remembers the structure that a kernel expects, but no module and no tensor.

    `find` runs once per decoded token, so it reads the modules' own dicts: `Module.__getattr__`
    alone would cost more than the arithmetic of a small model.
    """

    def __init__(self, wanted: Iterable[tuple[str, TensorSpec]], types: Collection[Any]) -> None:
        """`wanted` names the tensors, and `types` the modules that the kernel stands in for."""
        places, entries = {"": 0}, list(wanted)
        self._types = frozenset(types)
        # These are never called, so neither are their hooks.
        self._containers = {each for each in types if each.forward is nn.Module.forward}
        self._same_form: Callable[..., bool] | None = None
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
        tensors = self._look_up(model)
        return tensors if tensors is not None and _are_plain(tensors) else None

    def _look_up(self, model: nn.Module) -> list[Tensor] | None:
        """`as_built`, without a look at the tensors themselves."""
        if has_global_forward_hooks():
            return None
        fields, containers, types = [vars(model)], self._containers, self._types
        try:
            for parent, name in self._children:
                own = (module := fields[parent]["_modules"][name]).__dict__
                if type(module) not in containers and (
                    type(module) not in types
                    or own["_forward_hooks"]
                    or own["_forward_pre_hooks"]
                    or "forward" in own
                ):
                    return None
                fields.append(own)
            tensors = [fields[place][kind][name] for place, kind, name in self._tensors]
        except (KeyError, TypeError):  # a module or a tensor has been removed
            return None
        if torch.is_grad_enabled() and any(map(any, map(_BACKWARD_HOOKS, fields[1:]))):
            return None
        for place in self._no_bias:
            if fields[place]["_parameters"].get("bias") is not None:
                return None
        return tensors

    def find(self, model: nn.Module) -> list[Tensor] | None:
        """The tensors of `as_built`, or None if the modules have to be called one by one.

        That is also so for a gradient, under autocast, and for what a kernel would misread: a
        tensor of another shape or off the CPU, or weights that are not all float32 or all float64.
        A strided tensor is copied, so the caller must hold the list until its kernel returns.
        """
        tensors = self._look_up(model)
        if tensors is None or torch.is_autocast_enabled("cpu"):
            return None
        # This compares the tensors, and their types, with those that last passed the tests below,
        # in a quarter of their time.
        is_known = self._same_form is not None and self._same_form(*tensors)
        if not (is_known or _are_plain(tensors)):
            return None
        if torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, tensors)):
            return None
        if is_known:
            return tensors
        if list(map(_FORM, tensors)) not in self._forms.values():
            return None
        tensors = list(map(Tensor.contiguous, tensors))
        self._same_form = same_form_as(tensors)
        return tensors


def addresses(tensors: Sequence[Tensor], layout: str = "") -> bytes:
    """A struct of pointers, for `Library.call`. `layout` is for `struct`, if there are gaps."""
    pointers = list(map(Tensor.data_ptr, tensors))
    if not all(pointers) and any(each.numel() and not each.data_ptr() for each in tensors):
        raise ValueError("a kernel cannot read a tensor that has no memory")
    return struct.pack(layout or f"{len(pointers)}P", *pointers)
