"""The Llama-style decoder under the workspace."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqconform.impls.configured import Configured
from seqconform.impls.language_model import check_tokens
from seqconform.impls.packing import Start, token_positions
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prisme.layers import Cache, Dense, Mlp, Norm, Table, attend
from seqconform.spec.prisme.config import ROPE_BASE, PrismeConfig

Rotation = tuple[Tensor, Tensor]  # cosines and sines, [T, head_dim / 2]


class Attention(Configured[PrismeConfig]):
    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        d, kv_width = config.d_model, config.n_kv_heads * config.head_dim
        self.q_proj = Dense(d, d)
        self.k_proj = Dense(d, kv_width)
        self.v_proj = Dense(d, kv_width)
        self.o_proj = Dense(d, d)

    def forward(self, x: Tensor, cache: Cache, turn: Rotation) -> tuple[Tensor, Cache]:
        q, k = self.rotate(self.q_proj(x), turn), self.rotate(self.k_proj(x), turn)
        cache = cache.extended(k, self.v_proj(x))
        return self.o_proj(cache.by_row(lambda rows: self.attend(rows, cache), q)), cache

    def rotate(self, x: Tensor, turn: Rotation) -> Tensor:
        """Turn the channel pairs (i, i + D/2) of each head of x [B,T,heads·D]."""
        cos, sin = (part[:, None] for part in turn)
        a, b = x.unflatten(-1, (-1, self.config.head_dim)).chunk(2, dim=-1)
        return torch.cat((a * cos - b * sin, a * sin + b * cos), -1).flatten(-2).to(x.dtype)

    def attend(self, q: Tensor, cache: Cache) -> Tensor:
        keys, values = self.spread(cache.keys), self.spread(cache.values)
        return attend(q, keys, values, self.config.n_heads, self.visible(q, cache))

    def spread(self, x: Tensor) -> Tensor:
        """Repeat each key or value head for its group of consecutive query heads."""
        group = self.config.n_heads // self.config.n_kv_heads
        return x.unflatten(-1, (-1, self.config.head_dim)).repeat_interleave(group, -2).flatten(-2)

    def visible(self, q: Tensor, cache: Cache) -> Tensor:
        return cache.visible(q.shape[1])


class Layer(nn.Module):
    def __init__(self, config: PrismeConfig, attention: Attention) -> None:
        super().__init__()
        self.input_layernorm = Norm(config.d_model)
        self.self_attn = attention
        self.post_attention_layernorm = Norm(config.d_model)
        self.mlp = Mlp(config.d_model, config.d_ff)

    def forward(self, h: Tensor, cache: Cache, turn: Rotation) -> tuple[Tensor, Cache]:
        attended, cache = self.self_attn(self.input_layernorm(h), cache, turn)
        h = h + attended
        return h + self.mlp(self.post_attention_layernorm(h)), cache


class Backbone(Configured[PrismeConfig]):
    attention_type: ClassVar[type[Attention]] = Attention
    layer_type: ClassVar[type[Layer]] = Layer

    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        self.embed_tokens = Table(config.vocab, config.d_model)
        self.layers = nn.ModuleList(
            self.layer_type(config, self.attention_type(config)) for _ in range(config.n_layers)
        )
        self.norm = Norm(config.d_model)

    def forward(self, tokens: Tensor) -> Tensor:
        """Logits [B,T,vocab] for whole rows of tokens [B,T]."""
        self.check(tokens)
        return self.head(self.advance(tokens, self.empty_caches(tokens.shape[0]))[0])

    def check(self, tokens: Tensor, batch: int | None = None) -> None:
        check_tokens(tokens, self.config.vocab, batch=batch)

    def empty_caches(self, batch: int) -> tuple[Cache, ...]:
        width = self.config.n_kv_heads * self.config.head_dim
        return (Cache.empty(batch, width, like=self.norm.weight),) * self.config.n_layers

    def advance(
        self, tokens: Tensor, caches: tuple[Cache, ...]
    ) -> tuple[Tensor, tuple[Cache, ...]]:
        """H [B,T,d], the residual stream before the final norm, and each layer's longer cache."""
        h = self.embed_tokens(tokens)
        turn = self.rotation(caches[0].start, h)
        after = []
        for layer, before in zip(self.layers, caches, strict=True):
            h, cache = layer(h, before, turn)
            after.append(cache)
        return h, tuple(after)

    def rotation(self, start: Start, h: Tensor) -> Rotation:
        positions = token_positions(start, h.shape[1], h.device).double()
        angles, dtype = self.angles(positions), widened(h).dtype
        return angles.cos().to(dtype), angles.sin().to(dtype)

    def angles(self, positions: Tensor) -> Tensor:
        """In float64, since the error of an angle grows with its position."""
        width = self.config.head_dim
        exponents = torch.arange(0, width, 2, dtype=torch.float64, device=positions.device) / width
        return positions[:, None] * ROPE_BASE**-exponents

    def head(self, h: Tensor) -> Tensor:
        return F.linear(self.norm(h), self.embed_tokens.weight)
