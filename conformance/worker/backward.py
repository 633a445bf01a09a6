"""Three ways to a gradient of Σ result · cotangent: torch's, JAX's, and an adapter's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .conversion import Converter, Malformed, dtype_of, is_float, type_of
from .frameworks import is_jax_array, is_tensor
from .layouts import laid_out
from .wire import leaves, map_leaves


class NoGradient(Exception):
    """The adapter has none for this call, which is to decline it."""


@dataclass(frozen=True)
class Pass:
    """One call, and what is to flow back through it."""

    converter: Converter
    invoke: Callable[[list[Any]], list[Any]]  # from the arguments to the results
    arguments: list[Any]
    meanwhile: list[Any]  # another call's arguments; it runs between the two passes
    cotangents: list[Any]  # per result, an ndarray like it or None
    layout: str  # of the cotangents

    def incoming(self, results: list[Any]) -> list[Any]:
        """For each float result, its cotangent in its own dtype. One that is not given is zeros."""
        found = []
        for result, cotangent in zip(results, self.cotangents):
            if cotangent is not None and (not is_float(result) or result.shape != cotangent.shape):
                raise Malformed(f"a result is not a float array of shape {list(cotangent.shape)}")
            if is_float(result):
                values = np.zeros(result.shape, np.float32) if cotangent is None else cotangent
                given = self.converter.framework.array(values, dtype_of(result))
                found.append(
                    laid_out(given, self.layout) if self.converter.framework.mutable else given
                )
        return found


def by_torch(call: Pass, model: Any) -> tuple[list[Any], Any]:
    """The results, and the gradients: of the arguments, or of a model's `trainable()`."""
    torch = call.converter.framework.library

    def differentiable(leaf: Any) -> Any:
        return leaf.requires_grad_() if is_tensor(leaf) and is_float(leaf) else leaf

    variables = map_leaves(differentiable, call.arguments)
    if model is not None:
        variables = dict(model.trainable())
    for variable in filter(is_tensor, leaves(variables)):
        variable.grad = None
    with torch.enable_grad():
        results = call.invoke(call.arguments)
        if call.meanwhile:
            call.invoke(map_leaves(differentiable, call.meanwhile))
        incoming = call.incoming(results)
        given = [(y, c is not None) for y, c in zip(results, call.cotangents) if is_float(y)]
        live = [getattr(y, "requires_grad", False) for y, _ in given]
        if not any(live):
            raise NoGradient("its results carry no gradient")
        roots = [(y, c) for (y, counts), on, c in zip(given, live, incoming) if counts and on]
        if roots:
            torch.autograd.backward(*zip(*roots))

    def gradient(variable: Any) -> Any:
        if not is_tensor(variable) or not is_float(variable):
            return None
        return torch.zeros_like(variable) if variable.grad is None else variable.grad

    return results, map_leaves(gradient, variables)


def by_jax(call: Pass) -> tuple[list[Any], Any]:
    def differentiated(arguments: list[Any]) -> tuple[list[Any], Callable[..., Any]]:
        def run(floats: list[Any]) -> tuple[list[Any], list[Any]]:
            moved = iter(floats)
            results = call.invoke(
                map_leaves(lambda x: next(moved) if is_float(x) else x, arguments)
            )
            if not all(is_jax_array(y) for y in results if is_float(y)):
                raise NoGradient("its results are not JAX arrays, so they carry no gradient")
            return list(filter(is_float, results)), results

        floats = list(filter(is_float, leaves(arguments)))
        _, pull, results = call.converter.framework.library.vjp(run, floats, has_aux=True)
        return results, pull

    results, pull = differentiated(call.arguments)
    if call.meanwhile:
        differentiated(call.meanwhile)
    found = iter(pull(call.incoming(results))[0])
    return results, map_leaves(lambda x: next(found) if is_float(x) else None, call.arguments)


def by_jax_through(
    call: Pass,
    method: str,
    build: Callable[[dict[str, Any]], Any],
    weights: dict[str, Any],
    tied: Mapping[str, str],
) -> tuple[list[Any], Any]:
    """A model is built anew from its weights, of which those that `trainable()` names can move."""
    twins = {**tied, **{name: alias for alias, name in tied.items()}}
    names = list(build(dict(weights)).trainable())
    for name in set(names) - weights.keys():
        raise Malformed(f"trainable() lists {name}, which is no tensor of the checkpoint")

    def invoke(arguments: list[Any]) -> list[Any]:
        (moved,) = arguments
        shared = {twins[name]: x for name, x in moved.items() if name in twins}
        return [getattr(build({**weights, **shared, **moved}), method)(*call.arguments)]

    trained = {name: weights[name] for name in names}
    results, (found,) = by_jax(replace(call, invoke=invoke, arguments=[trained]))
    return results, found


def by_adapter(call: Pass, backward: Callable[..., Any], model: Any) -> tuple[list[Any], Any]:
    """`backward` takes any model, the arguments, and then a cotangent for each float result."""
    with call.converter.framework.inference():
        results = call.invoke(call.arguments)
        if call.meanwhile:
            call.invoke(call.meanwhile)
    owner = [] if model is None else [model]
    returned = backward(*owner, *call.arguments, *call.incoming(results))
    if model is not None:
        if not isinstance(returned, Mapping):
            raise Malformed(f"it returned {type_of(returned)}, not a dict of gradients by name")
        return results, dict(returned)
    takes = [is_float(x) or _is_weights(x) for x in call.arguments]
    if sum(takes) == 1 and not isinstance(returned, (tuple, list)):
        returned = [returned]
    if not isinstance(returned, (tuple, list)) or len(returned) != sum(takes):
        wanted = f"{sum(takes)}: one gradient for each float argument and dict of arrays"
        raise Malformed(f"it returned {type_of(returned)}, not a tuple of {wanted}")
    found = iter(returned)
    return results, [next(found) if taken else None for taken in takes]


def _is_weights(argument: Any) -> bool:
    """A config is a dict too, of plain values, and is never empty."""
    return isinstance(argument, dict) and all(hasattr(x, "shape") for x in argument.values())
