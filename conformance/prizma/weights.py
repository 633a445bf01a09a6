"""Weights under which every path through the model matters."""

import numpy as np

from seqconform import Array, normal
from seqconform.conformance.common.weights import matching, scaled
from seqconform.conformance.numerics.precision import within_range
from seqconform.spec.prizma.config import FEATURE_SEED, PrizmaConfig
from seqconform.spec.prizma.weights import feature_buffers, weight_layout

# Each faint regime shrinks what one norm sees until its epsilon counts.
_FAINT = ("faint stream", "faint keys", "faint values")
REGIMES = ("plain", "plain", "long memory", "open gates", *_FAINT)


def draw_buffers(config: PrizmaConfig, rng: np.random.Generator) -> dict[str, Array]:
    """Feature-map buffers of the kind that the source draws, with other values."""
    pairs = dict(zip(("feat_I_lr", "feat_J_lr"), np.triu_indices(config.feature_rank), strict=True))
    buffers = {}
    for name, tensor in feature_buffers(config).items():
        if name in pairs:
            buffers[name] = pairs[name]
        elif tensor.role == "indices":
            buffers[name] = rng.integers(0, config.d_h, tensor.shape)
        else:
            buffers[name] = normal(rng, tensor.shape, config.d_h**-0.5)
    return buffers


def _sources_buffers(config: PrizmaConfig) -> dict[str, Array]:
    """Those that the source draws. A faithful port may draw them too, and not load them."""
    import torch  # it takes seconds, which a run on one kernel is spared

    generator, drawn = torch.Generator().manual_seed(FEATURE_SEED), {}
    for name, tensor in feature_buffers(config).items():
        if tensor.role != "indices":
            drawn[name] = torch.randn(tensor.shape, generator=generator) * config.d_h**-0.5
        elif not name.endswith("_lr"):
            drawn[name] = torch.randint(config.d_h, tensor.shape, generator=generator)
    return {name: values.numpy() for name, values in drawn.items()}


def draw_weights(
    config: PrizmaConfig, rng: np.random.Generator, regime: str = "plain"
) -> dict[str, Array]:
    """Every branch is about as large as the stream that it joins, and logits are of order 1."""
    weights: dict[str, Array] = {}
    for name, tensor in weight_layout(config).items():
        if name.endswith(".w"):
            weights[name] = 1 + normal(rng, tensor.shape, 0.2)
        elif tensor.role == "parameter":
            scale = tensor.shape[-1] ** -0.5 if len(tensor.shape) > 1 else 0.5
            weights[name] = normal(rng, tensor.shape, scale)
    for layer in range(config.n_layers):
        buffers = draw_buffers(config, rng) | _sources_buffers(config)
        weights |= {f"blocks.{layer}.{name}": array for name, array in buffers.items()}

    for name in matching(weights, "*W_alpha.bias"):
        weights[name] += {"long memory": 6, "short memory": -6}.get(regime, 1)
    for name in matching(weights, "*W_beta.bias", "*W_e.bias", "*beta_logit"):
        weights[name] += {"long memory": -3, "open gates": 4}.get(regime, 0)
    weights = scaled(weights, config.d_model**-0.5, "*W_o.weight", "*wo.weight")
    for name in matching(weights, "*W_qkv.weight"):
        by_role = weights[name].reshape(config.n_heads, 3, -1)
        by_role[:, :2] *= within_range(1e-6) if regime == "faint keys" else 1
        by_role[:, 2] *= 0.01 if regime == "faint values" else 1
    if regime == "faint stream":
        weights = scaled(weights, 0.01, "tok.weight", "pos.weight", "*W_o.weight", "*wo.weight")
        weights["nf.w"] *= within_range(100)
    weights["nf.w"] *= 0.5
    return weights | {"head.weight": weights["tok.weight"]}
