"""Faults that need the call patterns of a server or of a training loop."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, mutate, with_gradient, wrap
from seqconform.impls.cohorts import UnevenState
from seqconform.impls.reference.prizma import PrizmaBlock, PrizmaLM, PrizmaState
from seqconform.spec.prizma.operations import ADDITIVE_SCAN

Advanced = tuple[Tensor, PrizmaState]


def _parts(state: PrizmaState, name: str) -> list[Tensor]:
    return [getattr(block, name).detach() for block in state.blocks]


def _with_parts(state: PrizmaState, name: str, parts: Iterable[Tensor]) -> PrizmaState:
    pairs = zip(state.blocks, parts, strict=True)
    return state._replace(blocks=tuple(block._replace(**{name: part}) for block, part in pairs))


@entry("prizma.serving.prefixes", slow=True)
def prefix_hit_takes_whole_prompts_memory() -> Operations:
    """A prompt that shares 256 tokens with an earlier one resumes from that one's final memory."""
    block = 256

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if state.position or tokens.shape[1] <= block:
            return PrizmaLM.extend(model, tokens, state)
        cache = vars(model).setdefault("prefixes", {})
        key = tuple(map(tuple, tokens[:, :block].tolist()))
        if key not in cache:
            logits, after = PrizmaLM.extend(model, tokens, state)
            cache[key] = _parts(after, "memory")
            return logits, after
        shared, state = PrizmaLM.extend(model, tokens[:, :block], state)
        resumed = _with_parts(state, "memory", cache[key])
        own, after = PrizmaLM.extend(model, tokens[:, block:], resumed)
        return torch.cat([shared, own], 1), after

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.serving.requests")
def recycled_slot_keeps_memory() -> Operations:
    """Requests take turns in 32 slots, and from the 33rd on a slot's old memory is not cleared."""

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if state.position:
            return PrizmaLM.extend(model, tokens, state)
        slots = vars(model).setdefault("slots", [])
        if len(slots) == 32:
            rows = torch.arange(len(tokens))
            state = _with_parts(state, "memory", (old[rows % len(old)] for old in slots.pop(0)))
        logits, after = PrizmaLM.extend(model, tokens, state)
        slots.append(_parts(after, "memory"))
        return logits, after

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.serving.requests")
def one_token_prompt_taken_for_a_step() -> Operations:
    """A prompt of one token skips the reset, and meets the last prompt's convolution history."""

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if state.position:
            return PrizmaLM.extend(model, tokens, state)
        prefilled = vars(model).setdefault("prefilled", {})
        if tokens.shape[1] == 1 and len(tokens) in prefilled:
            state = _with_parts(state, "conv_history", prefilled[len(tokens)])
        logits, after = PrizmaLM.extend(model, tokens, state)
        if tokens.shape[1] > 1:
            prefilled[len(tokens)] = _parts(after, "conv_history")
        return logits, after

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.serving.requests")
def step_decays_twice_with_three_gates() -> Operations:
    """With `gated`, `decoupled_gate` and `surprise_gate` together, a single token decays twice."""

    def decay(block: PrizmaBlock, x: Tensor) -> Tensor | None:
        alpha, config = PrizmaBlock.decay(block, x), block.config
        general = config.decoupled_gate and config.surprise_gate and config.n_delta == 1
        return alpha.square() if alpha is not None and general and x.shape[1] == 1 else alpha

    return mutate(PrizmaBlock, decay=decay)


@entry("prizma.additive-scan.gradients")
def scan_backward_skips_expanded_state_gradient() -> Operations:
    """A last-state gradient with a stride of 0, as `sum()` sends, is taken for an absent one."""

    def unless_expanded(gradient: Tensor) -> Tensor:
        axes = zip(gradient.shape, gradient.stride(), strict=True)
        expanded = any(size > 1 and stride == 0 for size, stride in axes)
        return torch.zeros_like(gradient) if expanded else gradient

    def answer(c: Call) -> Scanned:
        out, state = c.run()
        return out, with_gradient(state, unless_expanded)

    return wrap(ADDITIVE_SCAN, answer)


@entry("prizma.model.gradients")
def uniform_gate_gradient_averaged_over_rows() -> Operations:
    """With a uniform write gate, the gradient of `beta_logit` is the rows' mean, not their sum."""

    def write_gate(block: PrizmaBlock, x: Tensor) -> Tensor:
        beta = PrizmaBlock.write_gate(block, x)
        uniform = block.config.precision_gate == "uniform"
        return with_gradient(beta, lambda gradient: gradient / len(x)) if uniform else beta

    return mutate(PrizmaBlock, write_gate=write_gate)


@entry("prizma.serving.select")
def dropping_rows_truncates_conv_history() -> Operations:
    """When `select` shrinks a batch, the convolution's history is cut short, not gathered."""

    def select(model: PrizmaLM, state: Any, rows: Tensor) -> Any:
        after = PrizmaLM.select(model, state, rows)
        if not isinstance(state, PrizmaState) or len(rows) >= len(state.blocks[0].memory):
            return after
        first_rows = (block.conv_history[: len(rows)] for block in state.blocks)
        return _with_parts(after, "conv_history", first_rows)

    return mutate(PrizmaLM, select=select)


@entry("prizma.serving.padded")
def right_pads_enter_conv_history() -> Operations:
    """Pads after a row's tokens are zeroed, but still push those out of the conv's history."""

    def pushed(history: Tensor, pads: list[int]) -> Tensor:
        rows = zip(history, pads, strict=True)
        return torch.stack([F.pad(row, (0, 0, 0, count))[count:] for row, count in rows])

    def after_pads(state: PrizmaState, pads: Tensor) -> PrizmaState:
        histories = (pushed(block.conv_history, pads.tolist()) for block in state.blocks)
        return _with_parts(state, "conv_history", histories)

    def extend_padded(model: PrizmaLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, after = PrizmaLM.extend_padded(model, tokens, mask, state)
        pads = mask.flip(1).int().argmax(1)
        if isinstance(after, PrizmaState):
            return logits, after_pads(after, pads)
        cohorts = (c._replace(state=after_pads(c.state, pads[list(c.rows)])) for c in after.cohorts)
        return logits, UnevenState(tuple(cohorts))

    return mutate(PrizmaLM, extend_padded=extend_padded)
