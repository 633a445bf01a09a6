"""The names and shapes of a checkpoint, which are those of the authors' `state_dict`."""

from seqconform.spec.prizma.config import PrizmaConfig
from seqconform.spec.tensor import TensorSpec


def feature_buffers(config: PrizmaConfig) -> dict[str, TensorSpec]:
    """The fixed tensors of one block's feature map."""
    added = config.d_phi - config.d_h
    indices = TensorSpec(shape=(added,), role="indices")
    match config.feat_map:
        case "none":
            return {}
        case "quad2":
            return {"feat_I": indices, "feat_J": indices}
        case "quad2_lowrank":
            projection = TensorSpec(shape=(config.d_h, config.feature_rank), role="buffer")
            return {"feat_P": projection, "feat_I_lr": indices, "feat_J_lr": indices}
        case "rand_linear":
            return {"W_rand": TensorSpec(shape=(config.d_h, config.d_phi), role="buffer")}


def _block_parameters(config: PrizmaConfig) -> dict[str, tuple[int, ...]]:
    d, heads, hidden = config.d_model, config.n_heads, config.mlp_width

    def affine(name: str, outputs: int) -> dict[str, tuple[int, ...]]:
        return {f"{name}.weight": (outputs, d), f"{name}.bias": (outputs,)}

    shapes: dict[str, tuple[int, ...]] = {
        "beta_logit": (heads,),
        "q_fixed": (heads, config.d_h),
        "norm1.w": (d,),
        "W_qkv.weight": (3 * d, d),
        **affine("W_beta", heads),
        "W_o.weight": (d, d),
        "norm2.w": (d,),
        "mlp.w1.weight": (hidden, d),
        "mlp.w2.weight": (hidden, d),
        "mlp.wo.weight": (d, hidden),
    }
    if config.short_conv:
        shapes |= {"conv.weight": (d, 1, config.short_conv), "conv.bias": (d,)}
    if config.gated:
        shapes |= affine("W_alpha", heads)
    if config.out_gate:
        shapes |= affine("W_g", d)
    if config.state_norm:
        shapes["state_rms.w"] = (config.d_h,)
    if config.decoupled_gate:
        shapes |= affine("W_e", heads)
    for extra in range(config.n_delta - 1):
        shapes[f"W_kv_extra.{extra}.weight"] = (2 * d, d)
        shapes |= affine(f"W_beta_extra.{extra}", heads)
    return shapes


def weight_layout(config: PrizmaConfig) -> dict[str, TensorSpec]:
    """These sizes follow from the fields.

    | Size | Value | When |
    | --- | --- | --- |
    | `d_h` | `d_model // n_heads` | |
    | `mlp_width` | `d_ff or 8 * ((d_model + 1) // 3)` | |
    | `feature_rank` | `feat_rank or 14` | |
    | `d_phi` | `d_h` | `feat_map == "none"` |
    | `d_phi` | `d_h + feat_n2` | `feat_map in ("quad2", "rand_linear")` |
    | `d_phi` | `d_h + feature_rank * (feature_rank + 1) // 2` | `feat_map == "quad2_lowrank"` |
    | `key_width` | `d_phi if n_delta == 1 else d_h` | |

    `<l>` counts the `n_layers` blocks, and `<j>` counts the `n_delta - 1` extra writes.

    | Tensor | Shape | Role | When |
    | --- | --- | --- | --- |
    | `tok.weight` | `[vocab, d_model]` | parameter | |
    | `pos.weight` | `[max_len, d_model]` | parameter | `learned_pos` |
    | `blocks.<l>.{norm1,norm2}.w` | `[d_model]` | parameter | |
    | `blocks.<l>.conv.weight` | `[d_model, 1, short_conv]` | parameter | `short_conv > 0` |
    | `blocks.<l>.conv.bias` | `[d_model]` | parameter | `short_conv > 0` |
    | `blocks.<l>.W_qkv.weight` | `[3 * d_model, d_model]` | parameter | |
    | `blocks.<l>.q_fixed` | `[n_heads, d_h]` | parameter | |
    | `blocks.<l>.W_beta.weight` | `[n_heads, d_model]` | parameter | |
    | `blocks.<l>.W_beta.bias` | `[n_heads]` | parameter | |
    | `blocks.<l>.beta_logit` | `[n_heads]` | parameter | |
    | `blocks.<l>.W_alpha.weight` | `[n_heads, d_model]` | parameter | `gated` |
    | `blocks.<l>.W_alpha.bias` | `[n_heads]` | parameter | `gated` |
    | `blocks.<l>.W_e.weight` | `[n_heads, d_model]` | parameter | `decoupled_gate` |
    | `blocks.<l>.W_e.bias` | `[n_heads]` | parameter | `decoupled_gate` |
    | `blocks.<l>.W_kv_extra.<j>.weight` | `[2 * d_model, d_model]` | parameter | |
    | `blocks.<l>.W_beta_extra.<j>.weight` | `[n_heads, d_model]` | parameter | |
    | `blocks.<l>.W_beta_extra.<j>.bias` | `[n_heads]` | parameter | |
    | `blocks.<l>.feat_{I,J}` | `[feat_n2]` | indices | `feat_map == "quad2"` |
    | `blocks.<l>.feat_P` | `[d_h, feature_rank]` | buffer | `feat_map == "quad2_lowrank"` |
    | `blocks.<l>.feat_{I,J}_lr` | `[d_phi - d_h]` | indices | `feat_map == "quad2_lowrank"` |
    | `blocks.<l>.W_rand` | `[d_h, d_phi]` | buffer | `feat_map == "rand_linear"` |
    | `blocks.<l>.state_rms.w` | `[d_h]` | parameter | `state_norm` |
    | `blocks.<l>.W_g.weight` | `[d_model, d_model]` | parameter | `out_gate` |
    | `blocks.<l>.W_g.bias` | `[d_model]` | parameter | `out_gate` |
    | `blocks.<l>.W_o.weight` | `[d_model, d_model]` | parameter | |
    | `blocks.<l>.mlp.{w1,w2}.weight` | `[mlp_width, d_model]` | parameter | |
    | `blocks.<l>.mlp.wo.weight` | `[d_model, mlp_width]` | parameter | |
    | `nf.w` | `[d_model]` | parameter | |
    | `head.weight` | `[vocab, d_model]` | tied to `tok.weight` | |

    `feat_P` and `W_rand` are [inputs, outputs], and are applied as `x W`. `tok.weight`,
    `pos.weight` and `q_fixed` are looked up by row. [The equations](prizma.md) use these names.
    """
    embedding = (config.vocab, config.d_model)
    layout = {"tok.weight": TensorSpec(shape=embedding)}
    if config.learned_pos:
        layout["pos.weight"] = TensorSpec(shape=(config.max_len, config.d_model))
    block = {name: TensorSpec(shape=shape) for name, shape in _block_parameters(config).items()}
    block |= feature_buffers(config)
    for layer in range(config.n_layers):
        layout |= {f"blocks.{layer}.{name}": tensor for name, tensor in block.items()}
    layout["nf.w"] = TensorSpec(shape=(config.d_model,))
    layout["head.weight"] = TensorSpec(shape=embedding, tied_to="tok.weight")
    return layout


def parameter_count(config: PrizmaConfig) -> int:
    """The closed form. It counts `beta_logit` and `q_fixed` whether or not they are used."""
    d, heads = config.d_model, config.n_heads
    gates = config.n_delta + config.gated + config.decoupled_gate
    block = (
        (2 + 2 * config.n_delta) * d * d  # queries, output, and keys and values per write
        + 3 * d * config.mlp_width
        + gates * heads * (d + 1)
        + (3 * d + heads)  # two norms, q_fixed, beta_logit
        + (d * (config.short_conv + 1) if config.short_conv else 0)
        + config.out_gate * d * (d + 1)
        + config.state_norm * config.d_h
    )
    return d * (config.vocab + config.learned_pos * config.max_len + 1) + config.n_layers * block
