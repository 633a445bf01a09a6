"""Faults that need the call patterns of a server or of a training loop."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, with_gradient, wrap
from seqconform.impls.reference.thretnet import ThRetNetLM, ThRetNetState
from seqconform.spec.thretnet.operations import LIFT, SHOCK
from seqconform.spec.thretnet.regions import MAX_CONSUMED_EORS

Advanced = tuple[Tensor, ThRetNetState]


@entry("thretnet.serving.prefixes", slow=True)
def prompt_cache_hashes_both_ends() -> Operations:
    """Prompts of one length that agree in their first and last 32 tokens share a cached state."""

    def prefill(model: ThRetNetLM, tokens: Tensor) -> Advanced:
        logits, state = ThRetNetLM.prefill(model, tokens)
        if tokens.shape[1] <= 64 or logits.requires_grad:
            return logits, state
        ends = torch.cat([tokens[:, :32], tokens[:, -32:]], 1)
        key = (tokens.shape, *ends.flatten().tolist())
        return logits, state._replace(
            banks=vars(model).setdefault("prompts", {}).setdefault(key, state.banks)
        )

    return mutate(
        ThRetNetLM, prefill=prefill, forward=lambda model, ids: ThRetNetLM.prefill(model, ids)[0]
    )


_RUNS: Any = WeakIdKeyDictionary()  # by a state's clock: the steps in a row that led to it


def _counted_step(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
    logits, after = ThRetNetLM.step(model, tokens, state)
    _RUNS[after.clock] = _RUNS.get(state.clock, 0) + 1
    return logits, after


@entry("thretnet.serving.long-decode", slow=True)
def piece_reads_unsynchronised_clock() -> Operations:
    """After 8 steps a captured graph advances the clock, and a later piece misses those steps."""

    def extend(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        if tokens.shape[1] > 1 and (captured := _RUNS.get(state.clock, 0) - 8) > 0:
            state = state._replace(clock=state.clock - captured)
        return ThRetNetLM.extend(model, tokens, state)

    return mutate(ThRetNetLM, step=_counted_step, extend=extend)


@entry("thretnet.serving.long-decode", slow=True)
def periodic_rescaling_resets_counts() -> Operations:
    """Every 512 steps the banks are rescaled against drift, which resets their counts to 1."""

    def step(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        run = _RUNS.get(state.clock, 0)
        if run and run % 512 == 0:
            banks = {n: b._replace(count=b.count.clamp(max=1)) for n, b in state.banks.items()}
            state = state._replace(banks=banks)
        return _counted_step(model, tokens, state)

    return mutate(ThRetNetLM, step=step)


@entry("thretnet.serving.updates")
def lift_matrices_folded_after_warm_up() -> Operations:
    """After 32 steps `step` folds the lifts' deltas into constants, which miss later updates."""

    def step(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        own = vars(model)
        own["steps"] = own.get("steps", 0) + 1
        if own["steps"] <= 32:
            return ThRetNetLM.step(model, tokens, state)
        if "folded" not in own:
            lifts = [it for name, it in model.named_parameters() if name.endswith(".lift")]
            own["folded"] = [(lift, lift.detach().clone()) for lift in lifts]
        live = [lift.data for lift, _ in own["folded"]]
        try:
            for lift, constant in own["folded"]:
                lift.data = constant
            return ThRetNetLM.step(model, tokens, state)
        finally:
            for (lift, _), data in zip(own["folded"], live, strict=True):
                lift.data = data

    return mutate(ThRetNetLM, step=step)


@entry("thretnet.shock.gradient")
def shock_backward_reads_one_broadcast_value() -> Operations:
    """An incoming gradient that is expanded over tokens is taken to be one scalar throughout."""

    def as_scalar(gradient: Tensor) -> Tensor:
        expanded = gradient.shape[1] > 1 and gradient.stride(1) == 0
        return gradient[0, 0, 0].expand_as(gradient) if expanded else gradient

    return wrap(SHOCK, lambda c: with_gradient(c.run(), as_scalar))


@entry("thretnet.lift.gradient")
def lift_backward_always_rescales() -> Operations:
    """With lift_norm="at_init", the gradient of delta is still that of the rescaled lift."""

    def answer(c: Call) -> Tensor:
        if c.lift_norm != "at_init" or not c.delta.requires_grad:
            return c.run()
        rescaled = c.run(x=c.x.detach(), lift_norm="rescaled")
        return c.run(delta=c.delta.detach()) + (rescaled - rescaled.detach())

    return wrap(LIFT, answer)


@entry("thretnet.serving.padded", slow=True)
def select_shares_the_longest_clock() -> Operations:
    """`select` gives every row the latest clock, which is wrong for rows of unequal length."""

    def select(model: ThRetNetLM, state: ThRetNetState, rows: Tensor) -> ThRetNetState:
        after = ThRetNetLM.select(model, state, rows)
        return after._replace(clock=after.clock.max().repeat(len(rows)))

    return mutate(ThRetNetLM, select=select)


@entry("thretnet.serving.padded")
def pads_counted_as_eors() -> Operations:
    """The state's count of EORs ignores the mask, so padding with the EOR id ends a region."""

    def extend_padded(model: ThRetNetLM, tokens: Tensor, mask: Tensor, state: Any) -> Advanced:
        logits, after = ThRetNetLM.extend_padded(model, tokens, mask, state)
        eors = after.eors + ((tokens == model.config.eor) & ~mask).sum(1)
        return logits, after._replace(eors=eors.clamp(max=MAX_CONSUMED_EORS))

    return mutate(ThRetNetLM, extend_padded=extend_padded)
