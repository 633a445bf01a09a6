"""Small models in which every path matters, for the tests of the implementations."""

import torch

from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.weights import weight_layout

SIZES = {
    **{"vocab": 37, "d_model": 24, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "head_dim": 6},
    **{"d_ff": 29, "workspace_width": 10, "workspace_heads": 2, "workspace_ff": 19},
}


def small_config(**changes):
    return PrismeConfig(**{**SIZES, "cost_weight": 0.02, "risk_weight": 0.05, **changes})


def draw_weights(config, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for name, tensor in weight_layout(config).items():
        noise = torch.randn(tensor.shape, generator=generator, dtype=dtype)
        weights[name] = 1 + noise / 4 if "norm" in name else noise * tensor.shape[-1] ** -0.5
    return weights


def draw_tokens(config, batch, length, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(config.vocab, (batch, length), generator=generator)


def mixed_model(model_type, config, tokens, seed=0, dtype=torch.float64):
    """A model under which a third of these positions stop at once, and the others tire."""
    weights = draw_weights(config, seed, dtype)
    gain_bias = weights["controller.heads.bias"]
    weights["controller.in_proj.weight"][:, -2] = -2 * weights["controller.heads.weight"][0].sign()
    gain_bias[0] = 100
    first = model_type.from_weights(config, weights).forward_traced(tokens)[2][..., 0]
    gain_bias[0] -= first.quantile(0.3) + 1e-3
    return model_type.from_weights(config, weights)


def depths(actions):
    return (actions != STOP).sum(-1)


def same_bits(a, b):
    return a.shape == b.shape and a.detach().numpy().tobytes() == b.detach().numpy().tobytes()
