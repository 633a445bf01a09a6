"""The definition of Prizma-Seq: float64, token by token. Pass float64 arrays to the parts."""

import numpy as np

from seqconform.spec.departure import replaceable
from seqconform.spec.maths import (
    in_float64,
    length,
    rms_norm,
    rotary_angles,
    sigmoid,
    silu,
    softmax,
    turned,
    under,
)
from seqconform.spec.prizma.config import L2_EPSILON, RMS_EPSILON, ROPE_BASE, PrizmaConfig
from seqconform.spec.tensor import Array, Weights


@replaceable
def scan(
    q: Array,  # [B,H,T,K]
    k: Array,  # [B,H,T,N,K]: N writes per token
    v: Array,  # [B,H,T,N,V]
    beta: Array,  # [B,H,T,N]
    beta_erase: Array,  # [B,H,T,N]
    alpha: Array,  # [B,H,T]
    state: Array,  # [B,H,V,K]
    surprise: str | None = None,
) -> tuple[Array, Array]:
    """The general write rule. Each named scan is a special case of it."""
    if surprise not in (None, "norm", "constant"):
        raise ValueError(f"surprise_mode={surprise!r} has no single right result")
    reads = []
    for t in range(q.shape[2]):
        reads.append(np.einsum("bhvk,bhk->bhv", state, q[:, :, t]))
        state = alpha[:, :, t, None, None] * state
        for n in range(k.shape[3]):
            key, value = k[:, :, t, n], v[:, :, t, n]
            recalled = np.einsum("bhvk,bhk->bhv", state, key)
            write = beta[:, :, t, n, None] * value - beta_erase[:, :, t, n, None] * recalled
            if surprise == "norm":
                write = write * (1 + np.tanh(length(value - recalled)))
            elif surprise == "constant":
                write = write * (1 + np.tanh(1.0))
            state = state + write[..., :, None] * key[..., None, :]
    return np.stack(reads, axis=2), state


def surprise_scan(
    q: Array,
    k: Array,
    v: Array,
    beta: Array,
    beta_erase: Array,
    alpha: Array,
    state: Array,
    mode: str | None,
) -> tuple[Array, Array]:
    k, v, beta, beta_erase = (np.expand_dims(x, 3) for x in (k, v, beta, beta_erase))
    return scan(q, k, v, beta, beta_erase, alpha, state, mode)


def decoupled_scan(
    q: Array, k: Array, v: Array, beta: Array, beta_erase: Array, alpha: Array, state: Array
) -> tuple[Array, Array]:
    return surprise_scan(q, k, v, beta, beta_erase, alpha, state, None)


def delta_scan(
    q: Array, k: Array, v: Array, beta: Array, alpha: Array, state: Array
) -> tuple[Array, Array]:
    return decoupled_scan(q, k, v, beta, beta, alpha, state)


def additive_scan(
    q: Array, k: Array, v: Array, beta: Array, alpha: Array, state: Array
) -> tuple[Array, Array]:
    return decoupled_scan(q, k, v, beta, np.zeros_like(beta), alpha, state)


def product_scan(
    q: Array, k: Array, v: Array, beta: Array, alpha: Array, state: Array
) -> tuple[Array, Array]:
    return scan(q, k, v, beta, beta, alpha, state)


def free_energy(state: Array, key: Array, value: Array) -> Array:
    """F(S) = ½ ‖v − S k‖², per row and head."""
    return 0.5 * np.sum((value - np.einsum("bhvk,bhk->bhv", state, key)) ** 2, axis=-1)


def unit(x: Array) -> Array:
    return x / (length(x) + L2_EPSILON)


def feature_map(x: Array, kind: str, buffers: Weights) -> Array:
    if kind == "none":
        return x
    if kind == "rand_linear":
        return unit(x @ buffers["W_rand"])
    if kind == "quad2":
        products = x[..., buffers["feat_I"]] * x[..., buffers["feat_J"]]
    else:
        z = x @ buffers["feat_P"]
        products = z[..., buffers["feat_I_lr"]] * z[..., buffers["feat_J_lr"]]
    return unit(np.concatenate([x, products], axis=-1))


@replaceable
def window_attention(q: Array, k: Array, v: Array, window: int) -> Array:
    reads = []
    for t in range(q.shape[2]):
        visible = slice(max(0, t - window + 1), t + 1)
        scores = np.einsum("bhd,bhsd->bhs", q[:, :, t], k[:, :, visible]) / np.sqrt(q.shape[3])
        reads.append(np.einsum("bhs,bhsd->bhd", softmax(scores), v[:, :, visible]))
    return np.stack(reads, axis=2)


@replaceable
def causal_conv(x: Array, weight: Array, bias: Array, history: Array) -> tuple[Array, Array]:
    taps, tokens = weight.shape[2], x.shape[1]
    seen = np.concatenate([history, x], axis=1)
    sums = [np.einsum("bwd,dw->bd", seen[:, t : t + taps], weight[:, 0]) for t in range(tokens)]
    return silu(np.stack(sums, axis=1) + bias), seen[:, tokens:]


@replaceable
def rotate(x: Array) -> Array:
    """Turn channels (2i, 2i+1) of token t in x [B,H,T,D] by t · 10000^(−2i/D)."""
    angles = rotary_angles(np.arange(x.shape[2]), ROPE_BASE, x.shape[3])
    return np.stack(turned(x[..., 0::2], x[..., 1::2], angles), axis=-1).reshape(x.shape)


def _linear(w: Weights, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0.0)


def _heads(config: PrizmaConfig, projected: Array) -> Array:
    """[B,T,H·n·D] -> [n,B,H,T,D]: a head's q, k and v lie next to one another."""
    batch, tokens, _ = projected.shape
    return projected.reshape(batch, tokens, config.n_heads, -1, config.d_h).transpose(3, 0, 2, 1, 4)


def _memory_read(config: PrizmaConfig, w: Weights, x: Array, q: Array, k: Array, v: Array) -> Array:
    def gate(name: str) -> Array:  # [B,H,T]
        return sigmoid(_linear(w, name, x)).transpose(0, 2, 1)

    if config.precision_gate == "random":
        raise ValueError("precision_gate='random' has no single right result")
    ones = np.ones(q.shape[:3])
    uniform = config.precision_gate == "uniform"
    beta = config.beta_cap * (
        sigmoid(w["beta_logit"])[:, None] * ones if uniform else gate("W_beta")
    )
    alpha = 0.5 + 0.5 * gate("W_alpha") if config.gated else ones

    single = config.n_delta == 1
    if single:
        q, k = feature_map(q, config.feat_map, w), feature_map(k, config.feat_map, w)
    writes = [(k, v, beta)]
    for extra in range(config.n_delta - 1):
        key, value = _heads(config, _linear(w, f"W_kv_extra.{extra}", x))
        writes.append((unit(key), value, config.beta_cap * gate(f"W_beta_extra.{extra}")))
    k, v, beta = (np.stack(each, axis=3) for each in zip(*writes, strict=True))

    erase, surprise = beta, None
    if config.write_mode == "additive":
        erase = np.zeros_like(beta)
    elif single:
        erase = config.beta_cap * gate("W_e")[..., None] if config.decoupled_gate else beta
        surprise = config.surprise_mode if config.surprise_gate else None

    empty = np.zeros((*q.shape[:2], config.d_h, config.key_width))
    read, _ = scan(q, k, v, beta, erase, alpha, empty, surprise)
    return rms_norm(read, RMS_EPSILON) * w["state_rms.w"] if config.state_norm else read


def block(config: PrizmaConfig, w: Weights, h: Array) -> Array:
    """One block on the residual stream h [B,T,d]; `w` has names without "blocks.N."."""
    x = normed = rms_norm(h, RMS_EPSILON) * w["norm1.w"]
    if config.short_conv:
        silence = np.zeros((h.shape[0], config.short_conv - 1, config.d_model))
        x, _ = causal_conv(normed, w["conv.weight"], w["conv.bias"], silence)

    q, k, v = _heads(config, _linear(w, "W_qkv", x))
    if config.rope:
        q, k = rotate(q), rotate(k)
    if not config.route_readout:
        q = np.broadcast_to(w["q_fixed"][:, None], q.shape)
    q, k = unit(q), unit(k)

    mixed = np.zeros_like(v)
    if config.use_workspace:
        mixed = mixed + _memory_read(config, w, x, q, k, v)
    if config.use_window:
        mixed = mixed + window_attention(q, k, v, config.window)
    mixed = mixed.transpose(0, 2, 1, 3).reshape(h.shape)
    if config.out_gate:
        mixed = mixed * sigmoid(_linear(w, "W_g", normed))
    h = h + _linear(w, "W_o", mixed)

    x = rms_norm(h, RMS_EPSILON) * w["norm2.w"]
    return h + _linear(w, "mlp.wo", silu(_linear(w, "mlp.w1", x)) * _linear(w, "mlp.w2", x))


def logits(config: PrizmaConfig, weights: Weights, tokens: Array) -> Array:
    """tokens [B,T] -> [B,T,vocab]."""
    w = in_float64(weights)
    h = w["tok.weight"][tokens]
    if config.learned_pos:
        h = h + w["pos.weight"][: tokens.shape[1]]
    for layer in range(config.n_layers):
        h = block(config, under(f"blocks.{layer}.", w), h)
    return (rms_norm(h, RMS_EPSILON) * w["nf.w"]) @ w["tok.weight"].T
