"""Faults in the initial weights."""

import re
from collections.abc import Callable
from fnmatch import fnmatch

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, wrap
from seqconform.spec.prizma.operations import INIT


def _redrawn(pattern: str, change: Callable[[Tensor], Tensor]) -> Operations:
    def init(c: Call) -> dict[str, Tensor]:
        weights = c.run()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(c.seed + 1)
            return {name: change(x) if fnmatch(name, pattern) else x for name, x in weights.items()}

    return wrap(INIT, init)


@entry("prizma.init.values")
def init_scales_residual_outputs() -> Operations:
    """The projections back into the residual stream start at half the deviation, as in GPT-2."""
    return _redrawn("*.W_o.weight", lambda x: x / 2)


@entry("prizma.init.values")
def init_is_uniform() -> Operations:
    """The MLP's weights have the right deviation, and are uniform."""
    return _redrawn("*.mlp.*", lambda x: torch.empty_like(x).uniform_(-1, 1) * 0.02 * 3**0.5)


@entry("prizma.init.values")
def init_is_truncated() -> Operations:
    """The blocks' projections are clipped at two deviations."""
    return _redrawn("*.W_*.weight", lambda x: x.clamp(-0.04, 0.04))


@entry("prizma.init.values")
def init_conv_like_the_rest() -> Operations:
    """The convolution's taps are drawn like the other weights, not by torch's default."""
    return _redrawn("*.conv.weight", lambda x: 0.02 * torch.randn_like(x))


@entry("prizma.init.values")
def init_zeroes_conv_bias() -> Operations:
    """The convolution's bias is zeroed with the other biases."""
    return _redrawn("*.conv.bias", torch.zeros_like)


@entry("prizma.init.values")
def init_biases_decay() -> Operations:
    """The decay's bias starts at 3, to forget slowly."""
    return _redrawn("*.W_alpha.bias", lambda x: x + 3)


@entry("prizma.init.layout")
def init_head_untied() -> Operations:
    """The head is a draw of its own."""
    return _redrawn("head.weight", lambda x: 0.02 * torch.randn_like(x))


@entry("prizma.init.values")
def init_layers_identical() -> Operations:
    """Every block is a copy of the first."""

    def init(c: Call) -> dict[str, Tensor]:
        weights = c.run()
        return {name: weights[re.sub(r"^blocks\.\d+", "blocks.0", name)] for name in weights}

    return wrap(INIT, init)


@entry("prizma.init.seed")
def init_ignores_seed() -> Operations:
    """Every seed gives the same weights."""
    return wrap(INIT, lambda c: c.run(seed=0))


@entry("prizma.init.layout")
def init_omits_unused_weights() -> Operations:
    """`beta_logit` is left out, so the authors' checkpoints have a tensor too many."""
    return wrap(INIT, lambda c: {n: x for n, x in c.run().items() if "beta_logit" not in n})


@entry("prizma.init.feature-buffers")
def init_features_follow_seed() -> Operations:
    """quad2's index lists are drawn from the model's seed, and anew for each block."""
    return _redrawn("*.feat_J", lambda x: x[torch.randperm(len(x))])


@entry("prizma.init.feature-buffers")
def init_monomials_are_squares() -> Operations:
    """quad2's two index lists come from the same seed, so they are equal."""

    def init(c: Call) -> dict[str, Tensor]:
        weights = c.run()
        return {name: weights[re.sub(r"feat_J$", "feat_I", name)] for name in weights}

    return wrap(INIT, init)


@entry("prizma.init.feature-buffers")
def init_low_rank_projection_unscaled() -> Operations:
    """quad2_lowrank's projection lacks its factor d_h^−0.5."""
    return _redrawn("*.feat_P", lambda x: x * len(x) ** 0.5)


@entry("prizma.init.values")
def init_fixed_query_is_zero() -> Operations:
    """`q_fixed` starts at zero."""
    return _redrawn("*.q_fixed", torch.zeros_like)


@entry("prizma.init.values")
def init_skips_extra_gates() -> Operations:
    """The gates of DeltaProduct's extra writes keep torch's default bias."""
    return _redrawn("*.W_beta_extra.*.bias", lambda x: torch.empty_like(x).uniform_(-0.1, 0.1))
