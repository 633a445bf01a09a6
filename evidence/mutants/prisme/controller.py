"""Faults in the values of the actions."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import (
    after_init,
    changed,
    mutate,
    untraced,
    with_attribute,
    with_config,
    with_output,
)
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.spec.prisme.operations import CONTROLLER, MODEL


@entry("prisme.controller.action-features")
def pair_sum() -> Operations:
    """A pair's feature is the sum of its slots."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        pooled=lambda self, slots: torch.cat((slots, slots.unflatten(-2, (-1, 2)).sum(-2)), -2),
    )


@entry("prisme.controller.action-features")
def size_embedding_swapped() -> Operations:
    """Singles get the pairs' size embedding, and pairs the singles'."""

    def swap(self: Controller) -> None:
        self.size_embed.register_forward_pre_hook(lambda _, inputs: 1 - inputs[0])

    return mutate(after_init(Controller, swap), CONTROLLER, MODEL)


@entry("prisme.controller.target-free")
def centred_slots() -> Operations:
    """The mean of all 16 slots is subtracted from each action's feature."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        pooled=lambda self, slots: Controller.pooled(self, slots - slots.mean(-2, keepdim=True)),
    )


@entry("prisme.controller.value")
def learned_cost() -> Operations:
    """Q charges the predicted cost ĉ."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        values=lambda self, heads, _: Controller.values(self, heads, heads[..., 1]),
    )


@entry("prisme.controller.value")
def softplus_sigma() -> Operations:
    """σ̂ is the softplus of its head."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        risk=lambda self, head: self.config.risk_weight * F.softplus(head),
    )


@entry("prisme.controller.value")
def sigma_clamped() -> Operations:
    """log σ̂ is clamped to at most 5."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        risk=lambda self, head: Controller.risk(self, head.clamp(max=5)),
    )


@entry("prisme.controller.value")
def risk_replaces_cost() -> Operations:
    """When both prices are set, only the risk is charged."""
    return mutate(
        with_config(
            Controller, cost_weight=lambda config: 0.0 if config.risk_weight else config.cost_weight
        ),
        CONTROLLER,
        MODEL,
    )


@entry("prisme.model.equations")
def risk_ignored_in_model() -> Operations:
    """κ is ignored, in a model that offers no part and no trace."""
    return untraced(with_config(Controller, risk_weight=0.0))


@entry("prisme.controller.analytic-cost")
def flat_cost() -> Operations:
    """A pair costs what a single does."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        costs=lambda self, at: Controller.costs(self, at)[:, :1].repeat(1, STOP),
    )


@entry("prisme.controller.analytic-cost")
def cost_calibrated_by_weight() -> Operations:
    """The analytic cost is scaled by the bias of ĉ."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        costs=lambda self, at: Controller.costs(self, at) * self.heads.bias[1].exp(),
    )


_COST_AT_END = changed(
    Controller, costs=lambda self, at: Controller.costs(self, at.max().expand_as(at))
)


@entry("prisme.controller.causal-cost")
def cost_from_row_length() -> Operations:
    """Every position is charged the cost of the call's last."""
    return mutate(_COST_AT_END, CONTROLLER, MODEL)


@entry("prisme.model.causal", "prisme.cache.step")
def cost_from_row_length_in_model() -> Operations:
    """Every position is charged the last one's cost, in a model with no part and no trace."""
    return untraced(_COST_AT_END)


@entry("prisme.controller.cost")
def cost_one_position_early() -> Operations:
    """The cost counts t visible tokens, not t + 1."""
    return mutate(
        Controller, CONTROLLER, MODEL, costs=lambda self, at: Controller.costs(self, at - 1)
    )


@entry("prisme.controller.cost")
def cost_ignores_head_groups() -> Operations:
    """The backbone's multiply-adds are counted with a key and value head for each query head."""
    return mutate(
        with_config(Controller, n_kv_heads=lambda config: config.n_heads), CONTROLLER, MODEL
    )


@entry("prisme.controller.heads")
def progress_from_one() -> Operations:
    """The controller counts the edit that it is about to make."""
    return mutate(
        Controller,
        CONTROLLER,
        MODEL,
        progress=lambda self, step: Controller.progress(self, step + 1),
    )


@entry("prisme.controller.heads")
def harm_as_probability() -> Operations:
    """The harm head goes through a sigmoid."""
    return mutate(
        with_output(
            Controller, "heads", lambda x: torch.cat((x[..., :3], x[..., 3:].sigmoid()), -1)
        ),
        CONTROLLER,
        MODEL,
    )


@entry("prisme.controller.heads")
def controller_epsilon() -> Operations:
    """The controller's norm has the epsilon 1e-5."""
    return mutate(with_attribute(Controller, "mlp_norm", "eps", 1e-5), CONTROLLER, MODEL)


@entry("prisme.model.cost")
def model_without_cost() -> Operations:
    """The model's Q has no cost term."""
    return mutate(with_config(Controller, cost_weight=0.0))


@entry("prisme.model.cost")
def model_with_learned_cost() -> Operations:
    """The model's Q charges the predicted cost ĉ in place of the analytic one."""
    return mutate(
        Controller, values=lambda self, heads, _: Controller.values(self, heads, heads[..., 1])
    )


@entry("prisme.model.equations")
def stated_size_added_after_activation() -> Operations:
    """The controller adds the embedding of k to h_a after the SiLU."""

    def action_features(self: Controller, state: Tensor, slots: Tensor) -> Tensor:
        size = self.size_embed(catalog.sizes(catalog.all_edits(slots.device)) - 1)
        return F.silu(state[..., None, :] + self.slot_proj(self.pooled(slots))) + size

    return mutate(Controller, action_features=action_features)


@entry("prisme.model.trace")
def cost_early_in_model() -> Operations:
    """The cost counts t visible tokens, not t + 1."""
    return mutate(Controller, costs=lambda self, at: Controller.costs(self, at - 1))
