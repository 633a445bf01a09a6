"""The causal decoder under the workspace."""

import numpy as np

from seqconform.spec.departure import replaceable
from seqconform.spec.maths import rotary_angles, turned
from seqconform.spec.prisme.config import ROPE_BASE, PrismeConfig
from seqconform.spec.prisme.equations.layers import attend_to_prefix, dense, norm, swiglu
from seqconform.spec.tensor import Array, Weights


@replaceable
def rotate(x: Array) -> Array:
    """Turn channels (i, i + D/2) of x [B,T,heads,D] by t · base^(−2i/D)."""
    angles = rotary_angles(np.arange(x.shape[1])[:, None], ROPE_BASE, x.shape[-1])
    a, b = np.split(x, 2, axis=-1)
    return np.concatenate(turned(a, b, angles), axis=-1)


@replaceable
def key_heads(config: PrismeConfig) -> Array:
    """Per query head, the key and value head that it uses."""
    return np.arange(config.n_heads) // (config.n_heads // config.n_kv_heads)


def self_attention(config: PrismeConfig, weights: Weights, name: str, x: Array) -> Array:
    q, k, v = (
        dense(weights, f"{name}.{part}_proj", x).reshape(*x.shape[:2], -1, config.head_dim)
        for part in "qkv"
    )
    group = key_heads(config)
    q, k, v = (
        each.reshape(x.shape) for each in (rotate(q), rotate(k)[:, :, group], v[:, :, group])
    )
    read = attend_to_prefix(q[:, :, None], k, v, config.n_heads)[:, :, 0]
    return dense(weights, f"{name}.o_proj", read)


def residual_stream(config: PrismeConfig, weights: Weights, tokens: Array) -> Array:
    """H [B,T,d], before the final norm."""
    h = weights["backbone.embed_tokens.weight"][tokens]
    for number in range(config.n_layers):
        layer = f"backbone.layers.{number}"
        x = norm(weights, f"{layer}.input_layernorm", h)
        h = h + self_attention(config, weights, f"{layer}.self_attn", x)
        x = norm(weights, f"{layer}.post_attention_layernorm", h)
        h = h + swiglu(weights, f"{layer}.mlp", x)
    return h


def head(weights: Weights, h: Array) -> Array:
    return norm(weights, "backbone.norm", h) @ weights["backbone.embed_tokens.weight"].T


def backbone(config: PrismeConfig, weights: Weights, tokens: Array) -> Array:
    return head(weights, residual_stream(config, weights, tokens))
