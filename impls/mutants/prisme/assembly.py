"""Ways to change one thing in the reference, and to offer the result."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from impls.catalog import Operations
from impls.reference.prisme.adapter import OPERATIONS, operations
from impls.reference.prisme.backbone import Attention, Backbone, Layer
from impls.reference.prisme.bank import Bank
from impls.reference.prisme.controller import Controller
from impls.reference.prisme.editor import Editor
from impls.reference.prisme.model import PrismeLM
from impls.reference.prisme.readout import Readout
from spec.language_model import MODEL_METHODS

Function = Callable[..., Any]

# By class: the class that holds it, the attribute that names it there, and its operation.
_PLACES: dict[type, tuple[type, str, str]] = {
    Attention: (Backbone, "attention_type", "prisme.backbone"),
    Layer: (Backbone, "layer_type", "prisme.backbone"),
    Backbone: (PrismeLM, "backbone_type", "prisme.backbone"),
    Bank: (PrismeLM, "bank_type", "prisme.bank"),
    Editor: (PrismeLM, "editor_type", "prisme.edit"),
    Controller: (PrismeLM, "controller_type", "prisme.controller"),
    Readout: (PrismeLM, "readout_type", "prisme.readout"),
}


def changed(base: type, **attributes: Any) -> Any:
    """A subclass. A name that `base` lacks would change nothing, so it is an error."""
    for name in attributes:
        getattr(base, name)
    return type(base.__name__, (base,), attributes)


def after_init(base: Any, adjust: Function) -> Any:
    def __init__(self: Any, *arguments: Any) -> None:
        base.__init__(self, *arguments)
        adjust(self)

    return changed(base, __init__=__init__)


def with_output(base: type, path: str, alter: Callable[[Tensor], Tensor]) -> Any:
    """The submodule at `path` has its output passed through `alter`."""

    def hook(_module: Any, _inputs: Any, output: Tensor) -> Tensor:
        return alter(output)

    return after_init(base, lambda self: self.get_submodule(path).register_forward_hook(hook))


def with_attribute(base: type, path: str, name: str, value: Any) -> Any:
    return after_init(base, lambda self: setattr(self.get_submodule(path), name, value))


def with_config(base: Any, **fields: Function) -> Any:
    """It sees other values in these fields, each a function of the true config."""

    def __init__(self: Any, config: Any) -> None:
        update = {name: value(config) for name, value in fields.items()}
        base.__init__(self, config.model_copy(update=update))

    return changed(base, __init__=__init__)


def _place(part: type) -> tuple[type, str, str]:
    return next(place for base, place in _PLACES.items() if issubclass(part, base))


def model_with(part: type) -> type[PrismeLM]:
    if issubclass(part, PrismeLM):
        return part
    holder, attribute, _ = _place(part)
    return model_with(changed(holder, **{attribute: part}))


def in_model(part: type) -> Operations:
    """Offer only the model, so that the fault must be found through everything around it."""
    return {"prisme.model": model_with(part).from_weights}


def untraced(part: type) -> Operations:
    """The same, for a model that does not show its actions."""

    def build(*arguments: Any) -> SimpleNamespace:
        model = model_with(part).from_weights(*arguments)
        return SimpleNamespace(**{each.name: getattr(model, each.name) for each in MODEL_METHODS})

    return {"prisme.model": build}


def offer(part: type) -> Operations:
    """Offer the model and, if this is a part of it, the part's own operation."""
    if issubclass(part, PrismeLM):
        return in_model(part)
    name = _place(part)[2]
    return {name: operations(model_with(part))[name], **in_model(part)}


def mutate(base: type, **methods: Function) -> Operations:
    return offer(changed(base, **methods))


def wrap(name: str, wrapper: Function) -> Operations:
    """Offer `wrapper(right, *arguments)`, where `right` is the reference's operation."""
    return {name: lambda *arguments: wrapper(OPERATIONS[name], *arguments)}


def via_half(x: Tensor) -> Tensor:
    """Rounded to float16's 11 bits, but without its overflow. The gradient passes unchanged."""
    mantissa, exponent = x.detach().frexp()
    return x + (mantissa.half().to(x.dtype).ldexp(exponent) - x.detach())


def with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    return value.detach() + (other - other.detach())


def clamped_attend(
    q: Tensor, k: Tensor, v: Tensor, heads: int, visible: Tensor | None = None
) -> Tensor:
    """`attend`, with its scores held within ±80."""
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(-2, -3) for x in (q, k, v))
    scores = (q @ k.mT * q.shape[-1] ** -0.5).clamp(-80, 80)
    if visible is not None:
        scores = scores.masked_fill(~visible, -float("inf"))
    return (scores.softmax(-1) @ v).transpose(-2, -3).flatten(-2)
