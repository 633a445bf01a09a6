"""Faithful PRISMEs that choose otherwise where the document is open, or preallocate caches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import after_init, changed
from evidence.variants.choices import FLOAT32, Choice, all_at_once, one_each, unchecked
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.adapter import OPERATIONS as REFERENCE
from seqconform.impls.reference.prisme.adapter import operations
from seqconform.impls.reference.prisme.backbone import Attention, Backbone, Rotation
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache, Dense, Norm
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState
from seqconform.spec.clause import UNLISTED
from seqconform.spec.prisme import readings
from seqconform.spec.prisme.config import BUDGET_CAP, PrismeConfig
from seqconform.spec.prisme.operations import (
    BACKBONE,
    BANK,
    CONTROLLER,
    EDIT,
    INIT,
    MODEL,
    PARAMETER_COUNT,
)


class _IgnoredBias(Dense):
    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight)


class _NoContextBias(Editor):
    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        self.ctx_proj = _IgnoredBias(3, config.workspace_width, bias=True)


def _count_without_context_bias(config: Mapping[str, Any]) -> tuple[int, int]:
    backbone, workspace = REFERENCE[PARAMETER_COUNT.name](config)
    return backbone, workspace - PrismeConfig.model_validate(config).workspace_width


class _LargerEpsilon(nn.Module):
    """Goes before a part among the bases of a class."""

    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        for module in self.modules():
            if isinstance(module, Norm):
                module.eps = 1e-5


def _rotate_neighbours(self: Attention, x: Tensor, turn: Rotation) -> Tensor:
    cos, sin = (part[:, None] for part in turn)
    a, b = x.unflatten(-1, (-1, self.config.head_dim // 2, 2)).unbind(-1)  # each [B,T,heads,D/2]
    return torch.stack((a * cos - b * sin, a * sin + b * cos), -1).flatten(-3).to(x.dtype)


def _alternating(self: Attention, x: Tensor) -> Tensor:
    return x.repeat(1, 1, self.config.n_heads // self.config.n_kv_heads)


def _over_budget(self: Controller | Editor, step: int) -> tuple[float, float]:
    budget = self.config.max_budget
    return step / budget, (budget - step) / budget


def _context_over_budget(self: Editor, actions: Tensor, step: int) -> Tensor:
    size = catalog.sizes(actions) / 2
    progress = size.new_tensor(_over_budget(self, step)).expand(*size.shape, 2)
    return torch.cat((progress, size[..., None]), -1)


def _lower_floor(self: Editor, change: Tensor) -> Tensor:
    return widened(change).square().mean(-1, keepdim=True).clamp(min=1e-8**2).sqrt()


def _features_without_residual(self: Controller, summary: Tensor, step: int) -> Tensor:
    progress = summary.new_tensor(self.progress(step)).expand(*summary.shape[:-1], 2)
    return self.mlp(self.mlp_norm(self.in_proj(torch.cat((summary, progress), -1))))


def _costs_without_prefix(self: Controller, positions: Tensor) -> Tensor:
    return Controller.costs(self, torch.full_like(positions, -1))  # where no key is visible


def _last_among_equals(self: Controller, values: Tensor) -> Tensor:
    best, from_the_end = values[..., :STOP].flip(-1).max(-1)
    return torch.where(best > 0, STOP - 1 - from_the_end, STOP)


def _redraw(model: PrismeLM) -> None:
    """torch's own defaults, but for U."""
    for module in model.modules():
        if isinstance(module, nn.Linear) and module is not model.readout.out_proj:
            nn.Linear.reset_parameters(module)
        elif isinstance(module, nn.Embedding):
            nn.Embedding.reset_parameters(module)


def _capped_config(cls: type[PrismeLM], config: Mapping[str, Any]) -> PrismeConfig:
    budget = min(dict(config).get("max_budget", BUDGET_CAP), BUDGET_CAP)
    return unchecked(PrismeConfig, config, max_budget=budget)


_CHOICES = (
    Choice(
        readings.GEOMETRY,
        "no-context-bias",
        (EDIT, PARAMETER_COUNT, MODEL),
        [_NoContextBias],
        unused=["editor.ctx_proj.bias"],
        replaced={PARAMETER_COUNT.name: _count_without_context_bias},
    ),
    Choice(
        readings.NORM_EPSILON,
        "1e-5",
        (BACKBONE, BANK, EDIT, CONTROLLER, MODEL),
        [type(p.__name__, (_LargerEpsilon, p), {}) for p in (Backbone, Bank, Editor, Controller)],
    ),
    Choice(
        readings.ROTARY_PAIRS,
        "neighbours",
        (BACKBONE, MODEL),
        [changed(Attention, rotate=_rotate_neighbours)],
    ),
    Choice(
        readings.HEAD_GROUPS,
        "alternating",
        (BACKBONE, MODEL),
        [changed(Attention, spread=_alternating)],
    ),
    Choice(
        readings.PROGRESS,
        "over-budget",
        (EDIT, CONTROLLER, MODEL),
        [changed(Editor, context=_context_over_budget), changed(Controller, progress=_over_budget)],
    ),
    Choice(readings.CLIP_EPSILON, "1e-8", (EDIT, MODEL), [changed(Editor, magnitude=_lower_floor)]),
    Choice(
        readings.STATE_FEATURES,
        "no-residual",
        (CONTROLLER, MODEL),
        [changed(Controller, state_features=_features_without_residual)],
    ),
    Choice(
        readings.COST,
        "position-free",
        (CONTROLLER, MODEL),
        [changed(Controller, costs=_costs_without_prefix)],
    ),
    Choice(
        readings.PRICES,
        UNLISTED,
        (CONTROLLER, MODEL),
        text="It is the reference: every call's config gives λ and κ, so no default can show.",
    ),
    Choice(
        readings.EQUAL_EDITS,
        UNLISTED,
        (CONTROLLER, MODEL),
        [changed(Controller, choose=_last_among_equals)],
        "The highest action id wins a tie between edits.",
    ),
    Choice(
        readings.GRADIENTS,
        UNLISTED,
        (EDIT, MODEL),
        [changed(Editor, magnitude=lambda self, change: Editor.magnitude(self, change.detach()))],
        "The backward pass holds the clip's factor constant too.",
    ),
    Choice(
        readings.INITIALISATION,
        UNLISTED,
        (INIT,),
        [after_init(PrismeLM, _redraw)],
        "Every tensor but U starts as torch's own layers draw it.",
    ),
    Choice(
        readings.BAD_INPUT,
        UNLISTED,
        (BACKBONE, MODEL),
        [
            changed(Backbone, check=lambda self, tokens, batch=None: None),
            changed(PrismeLM, _parse_config=classmethod(_capped_config)),
        ],
        "Tokens and the model's config go unchecked, and a budget above the cap counts as 8.",
    ),
)

VARIANTS = [*one_each(_CHOICES), all_at_once(_CHOICES)]


@entry()
def drawn_controller_heads() -> Operations:
    """The controller's heads start as a draw like any other matrix, and not at zero."""
    drawn = after_init(PrismeLM, lambda self: self.controller.heads.reset_parameters())
    return {INIT.name: operations(drawn)[INIT.name]}


_CAPACITY = 8448  # positions
_UP_TO_CAPACITY = {MODEL.name: {"T": range(1, _CAPACITY + 1)}}


@dataclass(frozen=True)
class _StaticCache(Cache):
    """`keys` and `values` are views of the filled start of `buffers`."""

    buffers: Tensor  # [2,B,capacity,width]

    @classmethod
    def like(cls, empty: Cache) -> "_StaticCache":
        batch, _, width = empty.keys.shape
        buffers = empty.keys.new_empty(2, batch, _CAPACITY, width)
        return cls(buffers[0, :, :0], buffers[1, :, :0], buffers)

    def extended(self, keys: Tensor, values: Tensor) -> Cache:
        end = self.length + keys.shape[1]
        if end > _CAPACITY:
            raise ValueError(f"tokens would fill {end} positions, but a cache holds {_CAPACITY}")
        self.buffers[0, :, self.length : end] = keys
        self.buffers[1, :, self.length : end] = values
        return replace(self, keys=self.buffers[0, :, :end], values=self.buffers[1, :, :end])


class _SharedBuffers:
    """For inference only: autograd would give each write a gradient as large as its buffer."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self.model = PrismeLM.from_weights(config, weights).requires_grad_(False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.extend(tokens, self.init_state(len(tokens)))[0]

    def init_state(self, batch: int) -> Any:
        layers, bank = self.model.init_state(batch)[:2]
        return PrismeState(tuple(map(_StaticCache.like, layers)), _StaticCache.like(bank))

    def extend(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
        return self.model.extend(tokens, state)

    def step(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
        return self.extend(tokens, state)


class _InPlace(_SharedBuffers):
    """A state is a list that holds the latest views."""

    def init_state(self, batch: int) -> Any:
        return [super().init_state(batch)]

    def extend(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
        logits, state[0] = super().extend(tokens, state[0])
        return logits, state


@entry(dtypes=FLOAT32, SUPPORTS=_UP_TO_CAPACITY)
def preallocated_in_place() -> Operations:
    """Caches for 8,448 positions at every budget, in one state that each call updates."""
    return {MODEL.name: _InPlace}


@entry("prisme.cache.reuse", "prisme.serving.prefixes", dtypes=FLOAT32, SUPPORTS=_UP_TO_CAPACITY)
def preallocated_shared() -> Operations:
    """Each call returns a new state over the same preallocated caches, so forks collide.

    That is faithful to the document, which never continues a state twice. It breaks the adapter
    protocol, in which a new state object promises that the old one can be reused.
    """
    return {MODEL.name: _SharedBuffers}
