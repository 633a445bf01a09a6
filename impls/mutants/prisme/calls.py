"""Right values from calls that are not functions of their arguments alone."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from impls.catalog import Operations, entry
from impls.mutants.prisme.assembly import (
    Function,
    mutate,
    wrap,
)
from impls.reference.layers import rms_norm
from impls.reference.prisme.model import PrismeLM, PrismeState


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, dict | tuple):
        members = value.values() if isinstance(value, dict) else value
        return [tensor for member in members for tensor in _tensors(member)]
    return [value] if isinstance(value, Tensor) else []


def _spoiling(name: str, spoil: Function) -> Operations:
    """After the call, `spoil(results, *arguments)` writes into an argument."""

    def call(right: Function, *arguments: Any) -> Any:
        results = right(*arguments)
        if not torch.is_grad_enabled():
            spoil(results, *arguments)
        return results

    return wrap(name, call)


@entry("prisme.backbone.inputs-unchanged")
def norm_folded_into_embedding() -> Operations:
    """The final norm's gain is folded into the caller's embedding matrix."""
    return _spoiling(
        "prisme.backbone",
        lambda _, config, weights, tokens: weights["backbone.embed_tokens.weight"].mul_(
            weights["backbone.norm.weight"]
        ),
    )


@entry("prisme.bank.inputs-unchanged")
def hidden_normed_in_place() -> Operations:
    """The bank normalises H in place."""
    return _spoiling("prisme.bank", lambda _, config, weights, h: h.copy_(rms_norm(h, 1e-6)))


@entry("prisme.editor.inputs-unchanged")
def slots_written_in_place() -> Operations:
    """The edit is also written to the caller's slots."""
    return _spoiling("prisme.edit", lambda edited, config, weights, slots, *_: slots.copy_(edited))


@entry("prisme.controller.inputs-unchanged")
def positions_incremented() -> Operations:
    """The controller turns the positions into counts in place."""
    return _spoiling("prisme.controller", lambda _, config, weights, z, slots, at, step: at.add_(1))


@entry("prisme.readout.inputs-unchanged")
def query_scaled_in_place() -> Operations:
    """1/√w is folded into the caller's W_q."""
    return _spoiling(
        "prisme.readout",
        lambda _, config, weights, z, *slots: weights["readout.q_proj.weight"].div_(
            z.shape[-1] ** 0.5
        ),
    )


def _reusing_buffers() -> Function:
    buffers: dict[Any, Any] = {}

    def call(right: Function, *arguments: Any) -> Any:
        results = right(*arguments)
        if torch.is_grad_enabled():
            return results
        kept = buffers.setdefault(tuple((it.shape, it.dtype) for it in _tensors(results)), results)
        for buffer, result in zip(_tensors(kept), _tensors(results), strict=True):
            buffer.copy_(result)
        return kept

    return call


def _remembering(key: Callable[[Tensor], Any], index: int) -> Function:
    """Reuses a copy of the last call's argument `index` while its tensors have the same keys."""
    last: dict[Any, Any] = {}

    def call(right: Function, *arguments: Any) -> Any:
        if torch.is_grad_enabled():
            return right(*arguments)
        keys = [(key(it), it.shape, it.dtype) for it in _tensors(arguments[index])]
        if last.get("keys") != keys:
            # The original is held too, so that its address is never another tensor's.
            last.update(keys=keys, copy=copy.deepcopy(arguments[index]), held=arguments[index])
        return right(*arguments[:index], last["copy"], *arguments[index + 1 :])

    return call


@entry("prisme.backbone.independent-calls")
def logits_buffer_reused() -> Operations:
    """The backbone returns the same buffer for every call of one shape."""
    return wrap("prisme.backbone", _reusing_buffers())


@entry("prisme.bank.independent-calls")
def bank_weights_cached_by_address() -> Operations:
    """The bank keeps a copy of its weights for as long as their addresses stay the same."""
    return wrap("prisme.bank", _remembering(Tensor.data_ptr, index=1))


@entry("prisme.editor.independent-calls")
def keys_cached_by_address() -> Operations:
    """The editor keeps a copy of the bank's keys for as long as their address stays the same."""
    return wrap("prisme.edit", _remembering(Tensor.data_ptr, index=3))


@entry("prisme.controller.independent-calls")
def decision_buffers_reused() -> Operations:
    """The controller returns the same buffers for every call of one shape."""
    return wrap("prisme.controller", _reusing_buffers())


@entry("prisme.controller.cost")
def positions_cached_by_shape() -> Operations:
    """The controller keeps its costs for as long as the number of positions stays the same."""
    return wrap("prisme.controller", _remembering(Tensor.numel, index=4))


@entry("prisme.readout.independent-calls")
def correction_buffer_reused() -> Operations:
    """The readout returns the same buffer for every call of one shape."""
    return wrap("prisme.readout", _reusing_buffers())


@entry("prisme.model.independent-calls")
def model_buffer_reused() -> Operations:
    """`forward` returns the same buffer for every call of one shape."""
    call = _reusing_buffers()
    return mutate(PrismeLM, forward=lambda *given: call(PrismeLM.forward, *given))


@entry("prisme.cache.requests")
def step_buffer_reused() -> Operations:
    """`step` returns its logits in the same buffer every time."""
    call = _reusing_buffers()

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        logits, state = PrismeLM.step(self, tokens, state)
        return call(lambda: logits), state

    return mutate(PrismeLM, step=step)
