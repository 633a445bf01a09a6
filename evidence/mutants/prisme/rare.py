"""Faults that need an unusual size, length or way of calling, or that hide inside a model."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import (
    Call,
    Function,
    changed,
    mutate,
    rounded,
    untraced,
    with_attribute,
    with_config,
    with_first_weights,
    with_gradient,
    with_output,
    wrap,
)
from seqconform.impls.reference.prisme.backbone import Attention, Backbone
from seqconform.impls.reference.prisme.controller import Controller, Decision
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.spec.prisme.operations import BACKBONE, EDIT, MODEL


def _stopping(where: Function) -> Any:
    """Positions in the mask `where(stopped)` [B,T] stop, whatever the controller says."""

    def next_actions(self: PrismeLM, decision: Decision, stopped: Tensor) -> Tensor:
        return PrismeLM.next_actions(self, decision, stopped | where(stopped))

    return changed(PrismeLM, next_actions=next_actions)


@entry("prisme.model.equations")
def capacity_of_256() -> Operations:
    """At most 256 positions of a call edit at one step, and the others stop."""
    return untraced(
        _stopping(lambda stopped: (~stopped).flatten().cumsum(0).view_as(stopped) > 256)
    )


@entry("prisme.model.equations")
def stragglers_dropped() -> Operations:
    """The loop ends once fewer than 1 in 32 positions are still editing."""
    return untraced(_stopping(lambda stopped: 32 * (~stopped).sum() < stopped.numel()))


@entry("prisme.model.fresh-slots")
def batch_of_four() -> Operations:
    """Only the first four rows of a batch are edited."""
    return untraced(
        _stopping(lambda stopped: torch.arange(len(stopped), device=stopped.device)[:, None] >= 4)
    )


@entry("prisme.model.equations")
def repeat_means_stop() -> Operations:
    """A position that chooses the same edit a third time in a row stops instead."""

    def deliberate(self: PrismeLM, *given: Any) -> Any:
        vars(self)["chosen"] = []
        return PrismeLM.deliberate(self, *given)

    def next_actions(self: Any, decision: Decision, stopped: Tensor) -> Tensor:
        self.chosen.append(decision.actions)
        if len(self.chosen) >= 3:
            stopped = stopped | (torch.stack(self.chosen[-3:]) == decision.actions).all(0)
        return PrismeLM.next_actions(self, decision, stopped)

    return untraced(PrismeLM, deliberate=deliberate, next_actions=next_actions)


@entry("prisme.model.stop-tie")
def stop_margin_untraced() -> Operations:
    """An edit needs a Q above 0.001."""
    return untraced(Controller, choose=lambda self, values: Controller.choose(self, values - 1e-3))


@entry("prisme.model.stop-tie")
def tie_at_zero_untraced() -> Operations:
    """A plain argmax takes an edit whose Q is exactly 0."""
    return untraced(Controller, choose=lambda self, values: values.argmax(-1))


@entry("prisme.model.equations")
def bfloat16_values_untraced() -> Operations:
    """The argmax compares values that are rounded to bfloat16."""
    return untraced(Controller, choose=lambda self, q: Controller.choose(self, q.bfloat16()))


@entry("prisme.model.trace")
def cost_early_in_model() -> Operations:
    """The cost counts t visible tokens, not t + 1."""
    return mutate(Controller, costs=lambda self, at: Controller.costs(self, at - 1))


@entry("prisme.model.equations")
def editor_epsilon_in_model() -> Operations:
    """The slots' norm has the epsilon 1e-5."""
    return mutate(with_attribute(Editor, "slot_norm", "eps", 1e-5))


@entry("prisme.model.equations")
def gate_high_in_model() -> Operations:
    """η is 0.1% too large."""
    return untraced(with_config(Editor, eta_max=lambda config: config.eta_max * 1.001))


@entry("prisme.model.equations")
def half_correction_in_model() -> Operations:
    """Δ is rounded to float16."""
    return untraced(with_output(Readout, "out_proj", rounded))


@entry("prisme.model.gradient")
def clip_detached_in_model() -> Operations:
    """The clip's factor is a constant in the backward pass."""
    return untraced(Editor, magnitude=lambda self, change: Editor.magnitude(self, change.detach()))


def _rotary_table(size: int) -> Any:
    return changed(Backbone, angles=lambda self, at: Backbone.angles(self, at % size))


@entry("prisme.backbone.equations")
def rotary_table_of_512() -> Operations:
    """The table of rotations has 512 positions, and wraps around."""
    return mutate(_rotary_table(512), BACKBONE, MODEL)


@entry("prisme.backbone.long-rows")
def rotary_table_of_2048() -> Operations:
    """The table of rotations has 2,048 positions, and wraps around."""
    return mutate(_rotary_table(2048), BACKBONE, MODEL)


@entry("prisme.model.sizes")
def correction_of_512() -> Operations:
    """In the model, the correction loses its channels from the 513th on."""
    return mutate(with_output(Readout, "out_proj", lambda x: x * (torch.arange(x.shape[-1]) < 512)))


@entry("prisme.model.updates")
def step_keeps_packed_weights() -> Operations:
    """`step` packs the weights at its first call, and never again."""
    return mutate(PrismeLM, step=with_first_weights(PrismeLM.step))


@entry("prisme.cache.step")
def long_cache_truncated() -> Operations:
    """A single query reads only the last 256 keys."""

    def visible(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        mask = Attention.visible(self, q, cache)
        return mask.triu(cache.length - 256) if q.shape[1] == 1 else mask

    return mutate(Attention, visible=visible)


@entry("prisme.cache.step")
def growth_loses_a_row() -> Operations:
    """When `step` outgrows a bank of 128 rows, the copy leaves out the last one."""

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        if state.bank.length == 128:
            kept = Cache(state.bank.keys[:, :-1], state.bank.values[:, :-1])
            blank = torch.zeros_like(kept.keys[:, :1])
            state = state._replace(bank=kept.extended(blank, blank))
        return PrismeLM.step(self, tokens, state)

    return mutate(PrismeLM, step=step)


@entry("prisme.cache.trace")
def traced_state_swapped() -> Operations:
    """`extend_traced` alone returns a state whose bank has keys and values exchanged."""

    def extend_traced(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        logits, actions, values, after = PrismeLM.extend_traced(self, tokens, state)
        return (
            logits,
            actions,
            values,
            after._replace(bank=Cache(after.bank.values, after.bank.keys)),
        )

    return mutate(
        PrismeLM,
        extend_traced=extend_traced,
        extend=lambda *given: PrismeLM.extend_traced(*given)[::3],
    )


@entry("prisme.bypass.no-edit")
def step_bypass_inexact() -> Operations:
    """With a budget, `step` alone rounds the logits of a position without edits differently."""

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        logits, state = PrismeLM.step(self, tokens, state)
        return logits / 3 * 3 if self.config.max_budget else logits, state

    return mutate(PrismeLM, step=step)


@entry("prisme.bypass.no-slots")
def step_slots_at_budget_zero() -> Operations:
    """`extend` and `step` make the slots before they look at the budget."""

    def extend(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        if self.config.max_budget == 0:
            self.bank(self.backbone.advance(tokens, state.layers)[0])
        return PrismeLM.extend(self, tokens, state)

    return mutate(PrismeLM, extend=extend)


@entry("prisme.editor.equations")
def cross_heads_of_64() -> Operations:
    """The cross-attention's scores ignore a head's channels from the 65th on."""

    def edit(c: Call) -> Tensor:
        channel = torch.arange(c.keys.shape[-1], device=c.keys.device)
        return c.run(keys=c.keys * (channel % (len(channel) // c.config["workspace_heads"]) < 64))

    return wrap(EDIT, edit)


@entry("prisme.editor.equations")
def workspace_of_128() -> Operations:
    """The clip's RMS is taken over the first 128 channels, which is half of the smallest preset."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        magnitude=lambda self, change: Editor.magnitude(self, change[..., :128]),
    )


@entry("prisme.backbone.sizes")
def hidden_of_512() -> Operations:
    """The SwiGLU drops its hidden units from the 513th on."""
    return mutate(
        with_output(
            Backbone,
            "layers.0.mlp.up_proj",
            lambda x: x * (torch.arange(x.shape[-1], device=x.device) < 512),
        ),
        BACKBONE,
        MODEL,
    )


@entry("prisme.backbone.equations")
def byte_tokens() -> Operations:
    """Token ids pass through 8 bits."""
    return mutate(
        Backbone,
        BACKBONE,
        MODEL,
        advance=lambda self, tokens, caches: Backbone.advance(self, tokens % 256, caches),
    )


@entry("prisme.backbone.sizes")
def layers_in_text_order() -> Operations:
    """The layers are sorted by name, so that layer 10 runs before layer 2."""

    def backbone(c: Call) -> Tensor:
        order = sorted(map(str, range(c.config["n_layers"])))

        def moved(name: str) -> str:
            parts = name.split(".")
            return (
                ".".join((*parts[:2], str(order.index(parts[2])), *parts[3:]))
                if parts[1] == "layers"
                else name
            )

        return c.run(weights={moved(name): it for name, it in c.weights.items()})

    return wrap(BACKBONE, backbone)


@entry("prisme.model.gradient")
def half_backward() -> Operations:
    """The gradient that reaches the correction is rounded to float16."""

    return mutate(with_output(Readout, "out_proj", lambda x: with_gradient(x, rounded)))


@entry("prisme.model.gradient")
def seven_edits_when_training() -> Operations:
    """With gradients on, the eighth edit is skipped."""
    return mutate(
        PrismeLM,
        steps=lambda self: range(min(self.config.max_budget, 7 if torch.is_grad_enabled() else 8)),
    )
