"""Configs, and weights under which every path through the model matters."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import generators, lengths, normal, other_tokens, seeds
from conformance.harness.check import Case
from conformance.harness.trial import Model, Trial
from conformance.prizma.option_pairs import SETTINGS
from spec.prizma.config import IneffectiveOptionWarning, PrizmaConfig
from spec.prizma.weights import feature_buffers, weight_layout
from spec.tensor import Array, Weights

Options = dict[str, Any]

# Each option's values, simplest first. One that switches others off is dealt less often.
_OPTIONS: dict[str, tuple[Any, ...]] = {
    "vocab": (5, 19),
    "n_layers": (1, 2, 2, 2, 3),
    "short_conv": (0, 4, 4, 1, 2, 5),
    "window": (1, 2, 3, 5, 16, 40),
    "chunk": (64, 1, 3, 8, 16),
    "d_ff": (None, 7, 20),
    "beta_cap": (0.99, 0.99, 0.6, 1.0),
    "feat_map": ("none", "quad2", "quad2_lowrank", "rand_linear"),
    "feat_n2": (3, 11, 96),
    "feat_rank": (2, 3, 0),
    "precision_gate": ("input", "input", "uniform"),
    "n_delta": (1, 1, 1, 1, 1, 1, 2, 3),
    "write_mode": ("delta",) * 5 + ("additive",),
    "use_workspace": (True,) * 9 + (False,),
    "use_window": (True,) * 5 + (False,),
    "route_readout": (True, True, True, False),
    "surprise_mode": ("norm", "norm", "constant"),
    **dict.fromkeys(("rope", "gated", "learned_pos", "out_gate", "state_norm"), (False, True)),
    **dict.fromkeys(("banded_window", "decoupled_gate", "surprise_gate"), (False, True)),
}
_WIDTHS = ((4, 1), (12, 2), (12, 3), (16, 2), (24, 2), (32, 1), (64, 2))  # (d_model, n_heads)
# Each faint regime shrinks what one norm sees until its epsilon counts.
_REGIMES = (
    "plain",
    "plain",
    "long memory",
    "open gates",
    "faint stream",
    "faint keys",
    "faint values",
)


def parse(options: Mapping[str, Any]) -> PrizmaConfig:
    with warnings.catch_warnings(action="ignore", category=IneffectiveOptionWarning):
        return PrizmaConfig.model_validate(options)


def build(trial: Trial, options: Options, weights: Weights, **changes: Any) -> Model:
    return trial.model(parse(options | changes).model_dump(), weights)


def draw_buffers(config: PrizmaConfig, rng: np.random.Generator) -> dict[str, Array]:
    """Not the source's own, so that a port which draws them afresh and ignores ours is caught."""
    pairs = dict(zip(("feat_I_lr", "feat_J_lr"), np.triu_indices(config.feature_rank), strict=True))
    return {
        name: pairs[name]
        if name in pairs
        else rng.integers(0, config.d_h, tensor.shape)
        if tensor.role == "indices"
        else normal(rng, tensor.shape, config.d_h**-0.5)
        for name, tensor in feature_buffers(config).items()
    }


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
        weights |= {f"blocks.{layer}.{n}": x for n, x in draw_buffers(config, rng).items()}

    def named(*endings: str) -> list[Array]:
        return [array for name, array in weights.items() if name.endswith(endings)]

    for array in named("W_o.weight", "wo.weight"):
        array *= config.d_model**-0.5
    for array in named("W_alpha.bias"):
        array += {"long memory": 6, "short memory": -6}.get(regime, 1)
    for array in named("W_beta.bias", "W_e.bias", "beta_logit"):
        array += {"long memory": -3, "open gates": 4}.get(regime, 0)
    for array in named("W_qkv.weight"):
        by_role = array.reshape(config.n_heads, 3, -1)
        by_role[:, :2] *= 1e-6 if regime == "faint keys" else 1
        by_role[:, 2] *= 0.01 if regime == "faint values" else 1
    if regime == "faint stream":
        for array in named("tok.weight", "pos.weight", "W_o.weight", "wo.weight"):
            array *= 0.01
        weights["nf.w"] *= 100
    weights["nf.w"] *= 0.5
    return weights | {"head.weight": weights["tok.weight"]}


@st.composite
def model_cases(
    draw: st.DrawFn,
    /,
    length: st.SearchStrategy[int] = lengths(65),  # noqa: B008 (strategies are immutable)
    batches: tuple[int, ...] = (1, 2, 3),
    among: Sequence[Options] = (),
    regimes: tuple[str, ...] = _REGIMES,
    **fixed: Any,
) -> Case:
    """`options` lists what differs from the defaults. A tuple in `fixed` gives values to draw.

    With `among`, one of those sets of options replaces the drawn ones.
    """
    shape = (draw(st.sampled_from(batches)), draw(length))
    options = dict(zip(("d_model", "n_heads"), draw(st.sampled_from(_WIDTHS)), strict=True))
    for name, values in (_OPTIONS | fixed).items():
        options[name] = draw(st.sampled_from(values)) if isinstance(values, tuple) else values
    if among:
        for name, value in draw(st.sampled_from(among)).items():
            # Zero comes up only in shrinking, which can so drop the options that do not matter.
            options[name] = value if draw(st.integers(0, 2**30)) else SETTINGS[name][0]
    # The table has just enough rows. Without one, max_len limits nothing.
    options |= {"max_len": shape[1] if options["learned_pos"] else 16}
    config, regime, rng = parse(options), draw(st.sampled_from(regimes)), draw(generators)
    tokens = rng.integers(0, config.vocab, shape)
    return {
        "options": config.model_dump(exclude_defaults=True),
        "regime": regime,
        "weights": draw_weights(config, rng, regime),
        "tokens": tokens,
        "others": other_tokens(rng, tokens, config.vocab),
        "seed": draw(seeds),
    }
