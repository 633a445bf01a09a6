"""The decoder: one kernel call for all its layers."""

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.compiled.checks import require_shape
from seqconform.impls.compiled.layers import linear
from seqconform.impls.compiled.prisme.cache import grown, placement
from seqconform.impls.compiled.prisme.engine import Layer
from seqconform.impls.compiled.prisme.kernels import Kernel
from seqconform.impls.compiled.prisme.layers import NativeLayers
from seqconform.impls.reference.prisme import backbone as eager
from seqconform.impls.reference.prisme.layers import Cache


class Attention(eager.Attention):
    def attend(self, q: Tensor, cache: Cache) -> Tensor:
        queries, keys, values = (
            x.unflatten(-1, (-1, self.config.head_dim)).transpose(1, 2)
            for x in (q, cache.keys, cache.values)
        )
        # is_causal aligns its mask with the first key.
        mask = None if q.shape[1] == cache.length else self.visible(q, cache)
        read = F.scaled_dot_product_attention(
            queries, keys, values, attn_mask=mask, is_causal=mask is None, enable_gqa=True
        )
        return read.transpose(1, 2).flatten(2)


class Backbone(NativeLayers, eager.Backbone):
    attention_type = Attention
    layer_type = Layer

    def advance(
        self, tokens: Tensor, caches: tuple[Cache, ...]
    ) -> tuple[Tensor, tuple[Cache, ...]]:
        kernel, config = _LAYERS.bind(self, self.embed_tokens.weight), self.config
        if kernel is None:
            return super().advance(tokens, caches)
        h, first = self.embed_tokens(tokens), caches[0]
        require_shape("the embedded tokens", h, len(tokens), tokens.shape[1], config.d_model)
        h = h.clone(memory_format=torch.contiguous_format)  # a hook may have kept it
        store, caches = grown(caches, config.n_layers, config.n_kv_heads * config.head_dim, h)
        kernel(h, *self.rotation(first.start, h), store, store.shape[2], *placement(first, h))
        return h, caches

    def head(self, h: Tensor) -> Tensor:
        return linear(self.norm(h), self.embed_tokens.weight)


_LAYERS = Kernel("layers", (Backbone, Layer, Attention), "backbone.", "layers.")
