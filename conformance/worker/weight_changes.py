"""The ways in which optimisers and loaders give a torch model new weights.

Each takes the model and a list of (tensor, its new values). It raises if it cannot be applied.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .conversion import dtype_of

Changes = list[tuple[Any, Any]]


class NotApplicable(Exception):
    """The adapter does not expose what this change needs, or torch cannot make it."""


def _torch() -> Any:
    return sys.modules["torch"]


def modules_of(model: Any) -> Any:
    """One module that holds `model`, or else those that the adapter's wrapper has at hand."""
    nn = _torch().nn
    held = [model] if isinstance(model, nn.Module) else getattr(model, "__dict__", {}).values()
    owners = (getattr(each, "__self__", each) for each in held)
    return nn.ModuleList(dict.fromkeys(x for x in owners if isinstance(x, nn.Module)))


def set_mode(model: Any, mode: str) -> None:
    """Call `train` or `eval`. Dropout that the adapter has switched off stays off."""
    root, dropout = modules_of(model), _torch().nn.Dropout
    off = [x for x in root.modules() if isinstance(x, dropout) and not x.training]
    for owner in [model] if callable(getattr(model, mode, None)) else root:
        getattr(owner, mode)()
    for each in off:
        each.eval()


def places_of(model: Any, changes: Changes) -> list[tuple[Any, str, Any]]:
    """(module, name, tensor) wherever one is registered. A tied tensor has several places.

    Only a registered parameter can be given other memory: any other tensor may be a mere view.
    """
    wanted = {id(tensor) for tensor, _ in changes}
    places = [
        (module, name, tensor)
        for module in modules_of(model).modules()
        for name, tensor in module.named_parameters(recurse=False, remove_duplicate=False)
        if id(tensor) in wanted
    ]
    if {id(tensor) for _, _, tensor in places} != wanted:
        raise NotApplicable
    return places


def require_replaceable(model: Any, changes: Changes) -> None:
    """An adapter whose `trainable()` would miss a replacement has references of its own."""
    places, stand_ins = places_of(model, changes), _as_parameters(changes)
    for module, name, tensor in places:
        module._parameters[name] = stand_ins[id(tensor)]
    try:
        if any(id(each) in stand_ins for each in model.trainable().values()):
            raise NotApplicable
    finally:
        for module, name, tensor in places:
            module._parameters[name] = tensor


def _as_parameters(changes: Changes) -> dict[int, Any]:
    return {id(old): _torch().nn.Parameter(new, old.requires_grad) for old, new in changes}


def in_place(model: Any, changes: Changes) -> None:
    for tensor, new in changes:
        tensor.copy_(new)


def _through_data(model: Any, changes: Changes) -> None:
    for tensor, new in changes:
        tensor.data.zero_().add_(new)


def _through_numpy(model: Any, changes: Changes) -> None:
    for tensor, new in changes:
        tensor.detach().numpy()[...] = new.numpy()


def _by_optimiser(**options: bool) -> Callable[[Any, Changes], None]:
    def change(model: Any, changes: Changes) -> None:
        optimiser = _torch().optim.SGD([tensor for tensor, _ in changes], lr=1, **options)
        for gradients in ([x.clone() for x, _ in changes], [-new for _, new in changes]):
            for (tensor, _), gradient in zip(changes, gradients):
                tensor.grad = gradient
            optimiser.step()  # first to zero and then to the new values, so that nothing rounds
        optimiser.zero_grad()
        # On a CPU, torch 2.13's fused step misses most values of a 16-bit tensor.
        if not all(tensor.equal(new) for tensor, new in changes):
            raise NotApplicable

    return change


def _new_data(model: Any, changes: Changes) -> None:
    places_of(model, changes)
    for tensor, new in changes:
        tensor.data = new


def _transposed_data(model: Any, changes: Changes) -> None:
    _new_data(model, [(x, new.mT.contiguous().mT if x.ndim > 1 else new) for x, new in changes])


def _from_vector(model: Any, changes: Changes) -> None:
    places_of(model, changes)
    if len({tensor.dtype for tensor, _ in changes}) > 1:
        raise NotApplicable
    utils, (tensors, values) = _torch().nn.utils, zip(*changes)
    utils.vector_to_parameters(utils.parameters_to_vector(values), tensors)


def _loaded(**options: bool) -> Callable[[Any, Changes], None]:
    def change(model: Any, changes: Changes) -> None:
        if options:
            require_replaceable(model, changes)
        new = _as_parameters(changes)
        states = [(module, module.state_dict(keep_vars=True)) for module in modules_of(model)]
        if not new.keys() <= {id(x) for _, state in states for x in state.values()}:
            raise NotApplicable
        for module, state in states:
            module.load_state_dict({n: new.get(id(x), x) for n, x in state.items()}, **options)

    return change


def _replaced(model: Any, changes: Changes) -> None:
    require_replaceable(model, changes)
    new = _as_parameters(changes)
    for module, name, tensor in places_of(model, changes):
        setattr(module, name, new[id(tensor)])


def _swapped(model: Any, changes: Changes) -> None:
    places_of(model, changes)
    for (tensor, _), new in zip(changes, _as_parameters(changes).values()):
        _torch().utils.swap_tensors(tensor, new)


def _cast_and_back(model: Any, changes: Changes) -> None:
    """A model with tensors of several dtypes would not come back as it was."""
    places_of(model, changes)
    root = modules_of(model)
    held = (x for x in (*root.parameters(), *root.buffers()) if not _is_integer(x))
    if len({dtype_of(each) for each in held}) > 1:
        raise NotApplicable
    dtype = changes[0][0].dtype
    for module in root:
        module.to(_torch().float64).to(dtype)
    in_place(model, changes)


def _is_integer(tensor: Any) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


WEIGHT_CHANGES: dict[str, Callable[[Any, Changes], None]] = {
    "p.copy_": in_place,
    "p.data.add_": _through_data,
    "a NumPy view": _through_numpy,
    "a foreach optimiser": _by_optimiser(foreach=True),
    "a fused optimiser": _by_optimiser(fused=True),
    "load_state_dict": _loaded(),
    "p.data = new": _new_data,
    "vector_to_parameters": _from_vector,
    "swap_tensors": _swapped,
    "p.copy_ after to(float64) and back": _cast_and_back,
    "load_state_dict(assign=True)": _loaded(assign=True),
    "new Parameter objects": _replaced,
    "p.data = a transposed view": _transposed_data,
}
