"""Faults that show only when a row is split into calls."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Function, changed, mutate, untraced
from seqconform.impls.reference.prisme.backbone import Attention, Backbone
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState


def state_after(method: str, alter: Function) -> Any:
    """`step` or `extend` returns `alter(state before, state after)`."""

    def call(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        logits, _, _, after = self.extend_traced(tokens, state)
        return logits, alter(state, after)

    if method == "step":
        return changed(PrismeLM, step=call)
    return changed(PrismeLM, extend=call, step=lambda self, *given: PrismeLM.extend(self, *given))


@entry("prisme.cache.step", "prisme.serving.requests")
def decoding_at_position_zero() -> Operations:
    """A single token is rotated as the first of its row."""
    return untraced(
        Backbone,
        rotation=lambda self, start, h: Backbone.rotation(self, start if h.shape[1] > 1 else 0, h),
    )


@entry("prisme.cache.split")
def continuation_at_position_zero() -> Operations:
    """Several tokens at once are rotated as if they began the row."""
    return mutate(
        Backbone,
        rotation=lambda self, start, h: Backbone.rotation(self, 0 if h.shape[1] > 1 else start, h),
    )


@entry("prisme.cache.step")
def deeper_layers_one_ahead() -> Operations:
    """When decoding, every layer but the first rotates one position too far."""

    def advance(self: Backbone, tokens: Tensor, caches: tuple[Cache, ...]) -> Any:
        h, start, after = self.embed_tokens(tokens), caches[0].start, []
        for depth, (layer, before) in enumerate(zip(self.layers, caches, strict=True)):
            h, cache = layer(h, before, self.rotation(start + (start > 0) * bool(depth), h))
            after.append(cache)
        return h, tuple(after)

    return mutate(Backbone, advance=advance)


@entry("prisme.cache.split")
def mask_at_first_key() -> Operations:
    """With several queries, the backbone's mask is aligned with the first key and not the last."""
    return mutate(
        Attention,
        visible=lambda self, q, cache: Attention.visible(self, q, cache).tril(
            0 if q.shape[1] > 1 else cache.length
        ),
    )


_LOCAL_COST = changed(
    PrismeLM,
    positions=lambda self, summary, _: torch.arange(summary.shape[1], device=summary.device),
)


@entry("prisme.cache.trace")
def cost_from_call_start() -> Operations:
    """The cost counts positions from the start of the call."""
    return mutate(_LOCAL_COST)


@entry("prisme.cache.step", "prisme.cache.split")
def cost_from_call_start_untraced() -> Operations:
    """The cost counts positions from the start of the call, in a model that shows no trace."""
    return untraced(_LOCAL_COST)


@entry("prisme.cache.step")
def step_skips_workspace() -> Operations:
    """`step` returns the backbone's logits."""

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        unedited = PrismeLM.step(self, tokens, state, max_budget=0)[0]
        return unedited, PrismeLM.step(self, tokens, state)[1]

    return mutate(PrismeLM, step=step)


@entry("prisme.cache.step")
def idle_tokens_not_banked() -> Operations:
    """A call in which nothing is edited leaves zeros in the bank."""

    def workspace(self: PrismeLM, hidden: Tensor, bank: Cache) -> Any:
        corrected, trace, longer = PrismeLM.workspace(self, hidden, bank)
        blank = torch.zeros_like(longer.keys[:, bank.length :])
        return corrected, trace, longer if trace.edited.any() else bank.extended(blank, blank)

    return untraced(PrismeLM, workspace=workspace)


@entry("prisme.cache.read-only", "prisme.cache.equations")
def corrected_state_banked() -> Operations:
    """The cached bank is projected from the corrected hidden state."""

    def workspace(self: PrismeLM, hidden: Tensor, bank: Cache) -> Any:
        corrected, trace, _ = PrismeLM.workspace(self, hidden, bank)
        return corrected, trace, bank.extended(*self.bank.project(corrected)[:2])

    return mutate(PrismeLM, workspace=workspace)


@entry("prisme.cache.requests")
def bank_kept_by_model() -> Operations:
    """The model keeps one bank for all requests whose caches have the same shape."""
    banks: dict[torch.Size, Cache] = {}

    def workspace(self: PrismeLM, hidden: Tensor, bank: Cache) -> Any:
        kept = banks.get(bank.keys.shape, bank)
        bank = replace(bank, keys=kept.keys, values=kept.values)
        *results, longer = PrismeLM.workspace(self, hidden, bank)
        banks[longer.keys.shape] = longer
        return *results, longer

    return mutate(PrismeLM, workspace=workspace)


@entry("prisme.cache.reuse")
def spare_rows_shared() -> Operations:
    """Two continuations of one state write to the same spare rows of its bank."""

    def workspace(self: PrismeLM, hidden: Tensor, bank: Cache) -> Any:
        *results, longer = PrismeLM.workspace(self, hidden, bank)
        earlier = vars(bank).setdefault("continued", longer)
        shared = min(earlier.length, longer.length)
        earlier.values.data[:, :shared] = longer.values.data[:, :shared].clone()
        return *results, longer

    return mutate(PrismeLM, workspace=workspace)


@entry("prisme.cache.reuse")
def old_state_grows() -> Operations:
    """A call returns a new state, but also grows the caches of the old one."""

    def alter(before: PrismeState, after: PrismeState) -> PrismeState:
        for old, new in zip(
            (*before.layers, before.bank), (*after.layers, after.bank), strict=True
        ):
            vars(old).update(vars(new))
        return after

    return mutate(state_after("step", alter))


@entry("prisme.cache.equations")
def stated_step_banks_its_token_late() -> Operations:
    """A decoded token's edits read the bank as it was before that token, unless it was empty."""

    def visible(self: Editor, length: int, banked: int, device: torch.device) -> Tensor:
        mask = Editor.visible(self, length, banked, device)
        if length == 1 and banked > 1:
            mask[0, -1] = False
        return mask

    return mutate(Editor, visible=visible)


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
