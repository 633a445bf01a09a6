"""Packed weights and cached results that outlive a change to the weights."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet.shared import Advanced
from evidence.mutants.tools import mutate, with_first_weights
from seqconform.impls.reference.thretnet import ThRetNetLM, ThRetNetState


@entry("thretnet.model.updates")
def step_keeps_folded_weights() -> Operations:
    """`step` folds the weights at its first call, and never again."""
    return mutate(ThRetNetLM, step=with_first_weights(ThRetNetLM.step))


@entry("thretnet.serving.updates", slow=True)
def cached_prompt_outlives_a_weight_update() -> Operations:
    """Prefills of 20 tokens or more are cached by their tokens, and new weights evict nothing."""

    def prefill(self: ThRetNetLM, tokens: Tensor) -> Advanced:
        if torch.is_grad_enabled() or tokens.shape[-1] < 20:
            return ThRetNetLM.prefill(self, tokens)
        prompts, key = vars(self).setdefault("prompts", {}), tuple(map(tuple, tokens.tolist()))
        if key not in prompts:
            prompts[key] = ThRetNetLM.prefill(self, tokens)
        logits, state = prompts[key]
        return logits.clone(), state

    return mutate(ThRetNetLM, prefill=prefill)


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
