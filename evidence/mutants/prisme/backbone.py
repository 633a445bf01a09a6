"""Faults in the decoder."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, with_attribute, with_output
from seqconform.impls.reference.prisme.backbone import Attention, Backbone, Layer, Rotation
from seqconform.impls.reference.prisme.layers import Cache, causal_mask
from seqconform.spec.prisme.operations import BACKBONE, MODEL


def clamped_attend(
    q: Tensor, k: Tensor, v: Tensor, heads: int, visible: Tensor | None = None
) -> Tensor:
    """`attend`, with its scores held within ±80."""
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(-2, -3) for x in (q, k, v))
    scores = (q @ k.mT * q.shape[-1] ** -0.5).clamp(-80, 80)
    if visible is not None:
        scores = scores.masked_fill(~visible, -float("inf"))
    return (scores.softmax(-1) @ v).transpose(-2, -3).flatten(-2)


@entry("prisme.backbone.layers")
def parallel_residual() -> Operations:
    """The SwiGLU reads the stream from before the attention."""

    def forward(self: Layer, h: Tensor, cache: Cache, turn: Rotation) -> Any:
        attended, cache = self.self_attn(self.input_layernorm(h), cache, turn)
        return h + attended + self.mlp(self.post_attention_layernorm(h)), cache

    return mutate(Layer, BACKBONE, MODEL, forward=forward)


@entry("prisme.backbone.layers")
def gelu_gate() -> Operations:
    """The backbone's gate is the sigmoid form of GELU, not SiLU."""
    return mutate(
        with_output(
            with_output(Layer, "mlp.gate_proj", lambda x: x * 1.702),
            "mlp.up_proj",
            lambda x: x / 1.702,
        ),
        BACKBONE,
        MODEL,
    )


@entry("prisme.backbone.tied")
def untied_head() -> Operations:
    """The output head keeps random values of its own."""

    def head(self: Backbone, h: Tensor) -> Tensor:
        own = torch.randn(
            self.embed_tokens.weight.shape, generator=torch.Generator().manual_seed(0)
        )
        return F.linear(self.norm(h), 0.02 * own.to(h))

    return mutate(Backbone, BACKBONE, MODEL, head=head)


@entry("prisme.backbone.tied")
def soft_capped_logits() -> Operations:
    """The logits are capped softly at 30."""
    return mutate(
        Backbone, BACKBONE, MODEL, head=lambda self, h: 30 * (Backbone.head(self, h) / 30).tanh()
    )


@entry("prisme.backbone.rotary")
def rotary_base() -> Operations:
    """The rotary base is 500,000."""

    def angles(self: Backbone, positions: Tensor) -> Tensor:
        exponents = torch.arange(0, self.config.head_dim, 2).to(positions) / self.config.head_dim
        return positions[:, None] * 500_000**-exponents

    return mutate(Backbone, BACKBONE, MODEL, angles=angles)


@entry("prisme.backbone.equations")
def rotary_backwards() -> Operations:
    """Queries and keys turn the other way."""
    return mutate(Backbone, BACKBONE, MODEL, angles=lambda self, at: Backbone.angles(self, -at))


@entry("prisme.backbone.rotary-pairs")
def adjacent_rotary_pairs() -> Operations:
    """Channel 2i turns with channel 2i + 1."""

    def rotate(self: Attention, x: Tensor, turn: Rotation) -> Tensor:
        halves = x.unflatten(-1, (-1, self.config.head_dim // 2, 2)).mT.flatten(-3)
        return Attention.rotate(self, halves, turn)

    return mutate(Attention, BACKBONE, MODEL, rotate=rotate)


@entry("prisme.backbone.grouped-heads")
def cyclic_head_groups() -> Operations:
    """Key and value heads are dealt to the query heads in turn."""
    return mutate(
        Attention,
        BACKBONE,
        MODEL,
        spread=lambda self, x: x.tile(self.config.n_heads // self.config.n_kv_heads),
    )


@entry("prisme.backbone.causal", "prisme.model.causal")
def sees_next_token() -> Operations:
    """The backbone's mask lets each query see one later key."""
    return mutate(
        Attention,
        BACKBONE,
        MODEL,
        visible=lambda self, q, cache: causal_mask(q.shape[1], cache.length + 1, q.device)[:, :-1],
    )


@entry("prisme.backbone.large-scores")
def finite_mask() -> Operations:
    """Later keys are hidden by subtracting 20 from their scores."""

    def read(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        parts = (q, self.spread(cache.keys), self.spread(cache.values))
        heads = [x.unflatten(-1, (self.config.n_heads, -1)).transpose(1, 2) for x in parts]
        penalty = -20 * (~self.visible(q, cache)).to(q.dtype)
        return (
            F.scaled_dot_product_attention(heads[0], heads[1], heads[2], penalty)
            .transpose(1, 2)
            .flatten(2)
        )

    return mutate(Attention, BACKBONE, MODEL, attend=read)


@entry("prisme.backbone.large-scores")
def backbone_scores_clamped() -> Operations:
    """The backbone's softmax avoids overflow by clamping its scores."""

    def read(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        keys, values = self.spread(cache.keys), self.spread(cache.values)
        return clamped_attend(q, keys, values, self.config.n_heads, self.visible(q, cache))

    return mutate(Attention, BACKBONE, MODEL, attend=read)


@entry("prisme.backbone.equations")
def sliding_window() -> Operations:
    """Attention reaches back over 256 keys only."""
    return mutate(
        Attention,
        BACKBONE,
        MODEL,
        visible=lambda self, q, cache: Attention.visible(self, q, cache).triu(
            cache.length - q.shape[1] - 255
        ),
    )


@entry("prisme.backbone.equations")
def fixed_attention_scale() -> Operations:
    """Scores are divided by 8 whatever the width of a head."""
    return mutate(
        Attention,
        BACKBONE,
        MODEL,
        attend=lambda self, q, cache: Attention.attend(
            self, q * self.config.head_dim**0.5 / 8, cache
        ),
    )


@entry("prisme.backbone.batch", "prisme.model.batch")
def first_rows_values() -> Operations:
    """From the third row of a batch on, attention reads the first row's values."""
    return mutate(
        with_output(Attention, "v_proj", lambda v: torch.cat((v[:2], v[:1].expand_as(v[2:])))),
        BACKBONE,
        MODEL,
    )


@entry("prisme.backbone.norm-epsilon")
def final_norm_epsilon() -> Operations:
    """The final norm's epsilon is 1e-5."""
    return mutate(with_attribute(Backbone, "norm", "eps", 1e-5), BACKBONE, MODEL)


@entry("prisme.backbone.norm-epsilon")
def mlp_norm_epsilon() -> Operations:
    """The norm before each layer's SwiGLU has the epsilon 1e-5."""
    return mutate(with_attribute(Layer, "post_attention_layernorm", "eps", 1e-5), BACKBONE, MODEL)


@entry("prisme.backbone.bad-token", "prisme.model.bad-token")
def negative_tokens_wrap() -> Operations:
    """A negative token counts from the end of the vocabulary."""
    return mutate(
        Backbone,
        BACKBONE,
        MODEL,
        check=lambda self, tokens, batch=None: Backbone.check(self, tokens.clamp(min=0), batch),
        advance=lambda self, tokens, caches: Backbone.advance(
            self, tokens % self.config.vocab, caches
        ),
    )
