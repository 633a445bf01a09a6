"""Calls that remember one another, or that change what they were given."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Function, mutate, spoiling, wrap
from seqconform.impls.reference.layers import rms_norm
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState
from seqconform.spec.operation import Operation
from seqconform.spec.prisme.operations import BACKBONE, BANK, CONTROLLER, EDIT, READOUT


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, dict | tuple):
        members = value.values() if isinstance(value, dict) else value
        return [tensor for member in members for tensor in _tensors(member)]
    return [value] if isinstance(value, Tensor) else []


@entry("prisme.backbone.inputs-unchanged")
def norm_folded_into_embedding() -> Operations:
    """The final norm's gain is folded into the caller's embedding matrix."""
    return spoiling(
        BACKBONE,
        lambda c, _: c.weights["backbone.embed_tokens.weight"].mul_(
            c.weights["backbone.norm.weight"]
        ),
    )


@entry("prisme.bank.inputs-unchanged")
def hidden_normed_in_place() -> Operations:
    """The bank normalises H in place."""
    return spoiling(BANK, lambda c, _: c.hidden.copy_(rms_norm(c.hidden, 1e-6)))


@entry("prisme.editor.inputs-unchanged")
def slots_written_in_place() -> Operations:
    """The edit is also written to the caller's slots."""
    return spoiling(EDIT, lambda c, edited: c.slots.copy_(edited))


@entry("prisme.controller.inputs-unchanged")
def positions_incremented() -> Operations:
    """The controller turns the positions into counts in place."""
    return spoiling(CONTROLLER, lambda c, _: c.positions.add_(1))


@entry("prisme.readout.inputs-unchanged")
def query_scaled_in_place() -> Operations:
    """1/√w is folded into the caller's W_q."""
    return spoiling(
        READOUT, lambda c, _: c.weights["readout.q_proj.weight"].div_(c.summary.shape[-1] ** 0.5)
    )


def _reusing_buffers() -> Function:
    """A function that returns a call's results in the buffers that it keeps for their shapes."""
    buffers: dict[Any, Any] = {}

    def reuse(results: Any) -> Any:
        if torch.is_grad_enabled():
            return results
        kept = buffers.setdefault(tuple((it.shape, it.dtype) for it in _tensors(results)), results)
        for buffer, result in zip(_tensors(kept), _tensors(results), strict=True):
            buffer.copy_(result)
        return kept

    return reuse


def _buffered(operation: Operation) -> Operations:
    reuse = _reusing_buffers()
    return wrap(operation, lambda c: reuse(c.run()))


def _remembering(operation: Operation, name: str, key: Callable[[Tensor], Any]) -> Operations:
    """Reuse a copy of the last call's argument `name` while its tensors have the same keys."""
    last: dict[Any, Any] = {}

    def answer(c: Call) -> Any:
        if torch.is_grad_enabled():
            return c.run()
        given = c.arguments[name]
        keys = [(key(it), it.shape, it.dtype) for it in _tensors(given)]
        if last.get("keys") != keys:
            # The original is held too, so that its address is never another tensor's.
            last.update(keys=keys, copy=copy.deepcopy(given), held=given)
        return c.run(**{name: last["copy"]})

    return wrap(operation, answer)


@entry("prisme.backbone.independent-calls")
def logits_buffer_reused() -> Operations:
    """The backbone returns the same buffer for every call of one shape."""
    return _buffered(BACKBONE)


@entry("prisme.bank.independent-calls")
def bank_weights_cached_by_address() -> Operations:
    """The bank keeps a copy of its weights for as long as their addresses stay the same."""
    return _remembering(BANK, "weights", Tensor.data_ptr)


@entry("prisme.editor.independent-calls")
def keys_cached_by_address() -> Operations:
    """The editor keeps a copy of the bank's keys for as long as their address stays the same."""
    return _remembering(EDIT, "keys", Tensor.data_ptr)


@entry("prisme.controller.independent-calls")
def decision_buffers_reused() -> Operations:
    """The controller returns the same buffers for every call of one shape."""
    return _buffered(CONTROLLER)


@entry("prisme.controller.cost")
def positions_cached_by_shape() -> Operations:
    """The controller keeps its costs for as long as the number of positions stays the same."""
    return _remembering(CONTROLLER, "positions", Tensor.numel)


@entry("prisme.readout.independent-calls")
def correction_buffer_reused() -> Operations:
    """The readout returns the same buffer for every call of one shape."""
    return _buffered(READOUT)


@entry("prisme.model.independent-calls")
def model_buffer_reused() -> Operations:
    """`forward` returns the same buffer for every call of one shape."""
    reuse = _reusing_buffers()
    return mutate(PrismeLM, forward=lambda *given: reuse(PrismeLM.forward(*given)))


@entry("prisme.model.independent-calls")
def step_buffer_reused() -> Operations:
    """`step` returns its logits in the same buffer every time."""
    reuse = _reusing_buffers()

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        logits, state = PrismeLM.step(self, tokens, state)
        return reuse(logits), state

    return mutate(PrismeLM, step=step)
