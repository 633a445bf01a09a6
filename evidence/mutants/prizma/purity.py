"""Calls that remember one another, or that change what they were given."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, buffers, mutate, wrap
from seqconform.impls.reference.prizma import PrizmaLM, PrizmaState
from seqconform.spec.operation import Operation
from seqconform.spec.prizma.operations import (
    CAUSAL_CONV,
    DELTA_SCAN,
    FEATURE_MAP,
    MODEL,
    WINDOW_ATTENTION,
)


def _cached(operation: Operation, key: Callable[[Call], Hashable]) -> Operations:
    """Answer from the previous call whenever `key` is the same."""
    last: dict[Hashable, Any] = {}

    def answer(c: Call) -> Any:
        if torch.is_grad_enabled():
            return c.run()
        if key(c) not in last:
            last.clear()
            last[key(c)] = c.run()
        found = last[key(c)]
        return found.clone() if isinstance(found, Tensor) else tuple(x.clone() for x in found)

    return wrap(operation, answer)


def in_place(c: Call) -> Scanned:
    out, state = c.run()
    return out, state if state.requires_grad else c.state.copy_(state)


@entry("prizma.delta-scan.independent-calls")
def cached_by_shape() -> Operations:
    """A call with the shapes of the previous one gets the previous results."""
    return _cached(DELTA_SCAN, lambda c: (c.q.shape, c.v.shape))


@entry("prizma.delta-scan.independent-calls")
def cached_by_pointer() -> Operations:
    """A call with the previous one's tensors gets its results, whatever they now hold."""
    return _cached(DELTA_SCAN, lambda c: tuple(c.arguments.values()))  # tensors hash by identity


@entry("prizma.window.independent-calls")
def window_cached_by_pointer() -> Operations:
    """Window attention remembers its result for the tensors of the previous call."""
    return _cached(WINDOW_ATTENTION, lambda c: tuple(c.arguments.values()))


@entry("prizma.delta-scan.inputs-unchanged")
def state_overwritten() -> Operations:
    """The caller's state is updated in place."""
    return wrap(DELTA_SCAN, in_place)


@entry("prizma.delta-scan.inputs-unchanged")
def values_scaled_and_restored() -> Operations:
    """Values are divided by the decay in place and multiplied back, which moves their last bits."""

    def scan(c: Call) -> Scanned:
        results = c.run()
        if not c.v.requires_grad:
            c.v.div_(c.alpha[..., None]).mul_(c.alpha[..., None])
        return results

    return wrap(DELTA_SCAN, scan)


@entry("prizma.conv.inputs-unchanged")
def conv_history_overwritten() -> Operations:
    """The convolution rolls the caller's history in place."""

    def convolve(c: Call) -> Scanned:
        out, history = c.run()
        return out, history if history.requires_grad else c.history.copy_(history)

    return wrap(CAUSAL_CONV, convolve)


@entry("prizma.delta-scan.independent-calls")
def result_buffer_reused() -> Operations:
    """The reads are returned in a buffer that the next call of that shape overwrites."""
    in_buffer = buffers()

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return in_buffer(out), state

    return wrap(DELTA_SCAN, scan)


@entry("prizma.model.inputs-unchanged")
def logits_buffer_reused() -> Operations:
    """Each step returns its logits in the same buffer, as a captured graph does."""
    in_buffer = buffers()

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        logits, state = PrizmaLM.step(model, tokens, state)
        return in_buffer(logits), state

    return mutate(PrizmaLM, step=step)


@entry("prizma.feature-map.independent-calls")
def features_cached_by_pointer() -> Operations:
    """A feature map remembers its result for the tensor of the previous call."""
    return _cached(FEATURE_MAP, lambda c: (c.x, c.kind))


@entry("prizma.conv.independent-calls")
def conv_weights_cached_by_pointer() -> Operations:
    """The convolution packs a weight tensor once, and misses later changes to it."""
    packed: dict[Tensor, Tensor] = {}

    def convolve(c: Call) -> Scanned:
        if c.weight not in packed:
            packed.clear()
            packed[c.weight] = c.weight.clone()
        return c.run(weight=packed[c.weight])

    return wrap(CAUSAL_CONV, convolve)


@entry("prizma.feature-map.inputs-unchanged")
def feature_input_rescaled_in_place() -> Operations:
    """quad2 divides its linear part by the features' length in the caller's tensor."""

    def features(c: Call) -> Tensor:
        result = c.run()
        if c.kind == "quad2" and not result.requires_grad:
            c.x.copy_(result[..., : c.x.shape[-1]])
        return result

    return wrap(FEATURE_MAP, features)


@entry("prizma.window.inputs-unchanged")
def window_scales_queries_in_place() -> Operations:
    """Window attention leaves the caller's queries multiplied by its scale."""

    def attend(c: Call) -> Tensor:
        out = c.run()
        if not out.requires_grad:
            c.q.mul_(c.q.shape[-1] ** -0.5)
        return out

    return wrap(WINDOW_ATTENTION, attend)


@entry("prizma.model.inputs-unchanged")
def norm_folded_into_callers_weights() -> Operations:
    """Building the model folds a norm's gain into the MLP, in the caller's tensors."""

    def build(c: Call) -> PrizmaLM:
        model = c.run()
        c.weights["blocks.0.mlp.w1.weight"].mul_(c.weights["blocks.0.norm2.w"])
        return model

    return wrap(MODEL, build)


@entry("prizma.model.inputs-unchanged")
def step_overwrites_tokens() -> Operations:
    """`step` leaves its greedy choice in the caller's token buffer, ready for the next step."""

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        logits, state = PrizmaLM.step(model, tokens, state)
        tokens.copy_(logits.argmax(-1))
        return logits, state

    return mutate(PrizmaLM, step=step)
