"""The decoder: one kernel call for all its layers, and one for the head."""

from torch import Tensor
from torch.nn import functional as F

from impls.compiled.layers import linear
from impls.compiled.prisme.cache import grown
from impls.compiled.prisme.kernels import Kernel, fusable
from impls.compiled.prisme.layers import NativeLayers
from impls.reference.prisme import backbone as eager
from impls.reference.prisme.layers import Cache

_LAYERS = Kernel("layers", "backbone.", "layers.")
_HEAD = Kernel("head", "backbone.", "embed_tokens.", "norm.")


class Attention(eager.Attention):
    def attend(self, q: Tensor, cache: Cache) -> Tensor:
        queries, keys, values = (
            x.unflatten(-1, (-1, self.config.head_dim)).transpose(1, 2)
            for x in (q, cache.keys, cache.values)
        )
        square = q.shape[1] == cache.length  # is_causal aligns the mask with the first key
        mask = None if square else self.visible(q, cache)
        read = F.scaled_dot_product_attention(
            queries, keys, values, attn_mask=mask, is_causal=square, enable_gqa=True
        )
        return read.transpose(1, 2).flatten(2)


class Backbone(NativeLayers, eager.Backbone):
    attention_type = Attention

    def advance(
        self, tokens: Tensor, caches: tuple[Cache, ...]
    ) -> tuple[Tensor, tuple[Cache, ...]]:
        if not fusable(self.embed_tokens.weight):
            return super().advance(tokens, caches)
        h, start = self.embed_tokens(tokens).contiguous(), caches[0].length
        store, caches = grown(caches, tokens.shape[1], like=h)
        _LAYERS(self, h, *self.rotation(start, h), store.rows, store.capacity, *tokens.shape, start)
        return h, caches

    def head(self, h: Tensor) -> Tensor:
        if not fusable(h):
            return linear(self.norm(h), self.embed_tokens.weight)
        logits = h.new_empty(*h.shape[:-1], self.config.vocab)
        _HEAD(self, h.contiguous(), logits, h.shape[:-1].numel())
        return logits
