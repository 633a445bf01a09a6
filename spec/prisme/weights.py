"""The names and shapes of a checkpoint, and the parameter counts in closed form.

The layout is our reconstruction. At our presets it gives the counts that the document publishes.
"""

from fractions import Fraction

from seqconform.spec.prisme.config import SLOTS, PrismeConfig
from seqconform.spec.tensor import TensorSpec

Shapes = dict[str, tuple[int, ...]]


def _swiglu(width: int, hidden: int) -> Shapes:
    return {
        "mlp.gate_proj.weight": (hidden, width),
        "mlp.up_proj.weight": (hidden, width),
        "mlp.down_proj.weight": (width, hidden),
    }


def _backbone(config: PrismeConfig) -> Shapes:
    """The names of transformers' LlamaModel."""
    d, kv_width = config.d_model, config.n_kv_heads * config.head_dim
    layer: Shapes = {
        "input_layernorm.weight": (d,),
        "self_attn.q_proj.weight": (d, d),
        "self_attn.k_proj.weight": (kv_width, d),
        "self_attn.v_proj.weight": (kv_width, d),
        "self_attn.o_proj.weight": (d, d),
        "post_attention_layernorm.weight": (d,),
        **_swiglu(d, config.d_ff),
    }
    return {
        "embed_tokens.weight": (config.vocab, d),
        **{f"layers.{n}.{name}": layer[name] for n in range(config.n_layers) for name in layer},
        "norm.weight": (d,),
    }


def weight_layout(config: PrismeConfig) -> dict[str, TensorSpec]:
    """The shapes use two abbreviations.

    | Size | Value |
    | --- | --- |
    | `w` | `workspace_width` |
    | `kv_width` | `n_kv_heads * head_dim` |

    `<l>` counts the `n_layers` layers. Every tensor exists at every `max_budget`.

    | Tensor | Shape | Role |
    | --- | --- | --- |
    | `backbone.embed_tokens.weight` | `[vocab, d_model]` | parameter |
    | `backbone.layers.<l>.{input,post_attention}_layernorm.weight` | `[d_model]` | parameter |
    | `backbone.layers.<l>.self_attn.{q,o}_proj.weight` | `[d_model, d_model]` | parameter |
    | `backbone.layers.<l>.self_attn.{k,v}_proj.weight` | `[kv_width, d_model]` | parameter |
    | `backbone.layers.<l>.mlp.{gate,up}_proj.weight` | `[d_ff, d_model]` | parameter |
    | `backbone.layers.<l>.mlp.down_proj.weight` | `[d_model, d_ff]` | parameter |
    | `backbone.norm.weight` | `[d_model]` | parameter |
    | `bank.norm.weight` | `[d_model]` | parameter |
    | `bank.{k,v,z}_proj.weight` | `[w, d_model]` | parameter |
    | `bank.slot_embed.weight` | `[16, w]` | parameter |
    | `editor.ctx_proj.weight` | `[w, 3]` | parameter |
    | `editor.ctx_proj.bias` | `[w]` | parameter |
    | `editor.{cross,slot,mlp}_norm.weight` | `[w]` | parameter |
    | `editor.cross_attn.{q,o}_proj.weight` | `[w, w]` | parameter |
    | `editor.slot_attn.{q,k,v,o}_proj.weight` | `[w, w]` | parameter |
    | `editor.mlp.{gate,up}_proj.weight` | `[workspace_ff, w]` | parameter |
    | `editor.mlp.down_proj.weight` | `[w, workspace_ff]` | parameter |
    | `editor.gate.weight` | `[1, 2 * w]` | parameter |
    | `editor.gate.bias` | `[1]` | parameter |
    | `controller.in_proj.weight` | `[w, w + 2]` | parameter |
    | `controller.in_proj.bias` | `[w]` | parameter |
    | `controller.mlp_norm.weight` | `[w]` | parameter |
    | `controller.mlp.{gate,up}_proj.weight` | `[workspace_ff, w]` | parameter |
    | `controller.mlp.down_proj.weight` | `[w, workspace_ff]` | parameter |
    | `controller.slot_proj.weight` | `[w, w]` | parameter |
    | `controller.size_embed.weight` | `[2, w]` | parameter |
    | `controller.heads.weight` | `[4, w]` | parameter |
    | `controller.heads.bias` | `[4]` | parameter |
    | `readout.{q,k}_proj.weight` | `[w, w]` | parameter |
    | `readout.out_proj.weight` | `[d_model, w]` | parameter |

    `embed_tokens`, `slot_embed` and `size_embed` are looked up by row. The first is also the output
    head, which has no name of its own. [The equations](prisme.md) use these names.
    """
    d, w = config.d_model, config.workspace_width
    parts: dict[str, Shapes] = {
        "backbone": _backbone(config),
        "bank": {
            "norm.weight": (d,),
            "k_proj.weight": (w, d),
            "v_proj.weight": (w, d),
            "z_proj.weight": (w, d),
            "slot_embed.weight": (SLOTS, w),
        },
        "editor": {
            "ctx_proj.weight": (w, 3),
            "ctx_proj.bias": (w,),
            "cross_norm.weight": (w,),
            **{f"cross_attn.{name}_proj.weight": (w, w) for name in "qo"},
            "slot_norm.weight": (w,),
            **{f"slot_attn.{name}_proj.weight": (w, w) for name in "qkvo"},
            "mlp_norm.weight": (w,),
            **_swiglu(w, config.workspace_ff),
            "gate.weight": (1, 2 * w),
            "gate.bias": (1,),
        },
        "controller": {
            "in_proj.weight": (w, w + 2),
            "in_proj.bias": (w,),
            "mlp_norm.weight": (w,),
            **_swiglu(w, config.workspace_ff),
            "slot_proj.weight": (w, w),
            "size_embed.weight": (2, w),
            "heads.weight": (4, w),
            "heads.bias": (4,),
        },
        "readout": {"q_proj.weight": (w, w), "k_proj.weight": (w, w), "out_proj.weight": (d, w)},
    }
    return {
        f"{part}.{name}": TensorSpec(shape=shape)
        for part, shapes in parts.items()
        for name, shape in shapes.items()
    }


def backbone_count(config: PrismeConfig) -> int:
    d = config.d_model
    layer = 2 * d * (d + config.n_kv_heads * config.head_dim) + 3 * d * config.d_ff + 2 * d
    return config.vocab * d + config.n_layers * layer + d


def workspace_count(config: PrismeConfig) -> int:
    """Everything outside the backbone. The formula is ours, fitted to the document's counts."""
    d, w, f_w = config.d_model, config.workspace_width, config.workspace_ff
    return 4 * d * w + SLOTS * w + 10 * w**2 + 6 * w * f_w + d + 19 * w + 5


def brief_workspace_count(config: PrismeConfig) -> Fraction:
    """The same by the formula of the design brief, which the document quotes and departs from."""
    d, w, f_w = config.d_model, config.workspace_width, config.workspace_ff
    return 4 * d * w + SLOTS * w + 17 * w**2 + 6 * w * f_w + Fraction(31, 2) * w + 4
