"""Weights under which every path matters: each branch is as large as the stream that it joins."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

from conformance.common.drawing import normal, unit_rows
from spec.prisme.config import PrismeConfig
from spec.prisme.weights import weight_layout
from spec.tensor import Array, Weights

# With streams this large, a norm's epsilon of 1e-5 or less is below float32's rounding.
NEUTRAL_SCALE = 64.0
BRANCHES = ("*o_proj*", "*down_proj*")  # with these at zero, a layer or block adds nothing

# The tensors that write to the residual stream or the slots, and those that read them unnormed.
_WRITERS = (
    *("*embed_tokens*", "*.o_proj*", "backbone*down_proj*", "editor*down_proj*"),
    *("*z_proj*", "*slot_embed*", "*ctx_proj*"),
)
_READERS = ("backbone.norm*", "editor.gate.weight", "*slot_proj*", "readout.[qk]_proj*")


def matching(weights: Weights, patterns: Iterable[str]) -> list[str]:
    return [name for name in weights if any(fnmatchcase(name, each) for each in patterns)]


def scaled(weights: Weights, factor: float, *patterns: str) -> dict[str, Array]:
    """A copy in which the tensors that match a pattern are multiplied by `factor`."""
    changed = {name: weights[name] * np.float32(factor) for name in matching(weights, patterns)}
    return {**weights, **changed}


def silenced(weights: Weights, *patterns: str) -> dict[str, Array]:
    zeros = {name: np.zeros_like(weights[name]) for name in matching(weights, patterns)}
    return {**weights, **zeros}


def _tensor(rng: np.random.Generator, name: str, shape: tuple[int, ...]) -> Array:
    if name == "backbone.norm.weight":
        # Mixed signs, or the tied head would give each token one huge logit, its own.
        return normal(rng, shape, shape[0] ** -0.5)
    if name.endswith("norm.weight"):
        return 1 + normal(rng, shape, 0.3)
    if name.endswith("bias") or "size_embed" in name:
        return normal(rng, shape, 0.5)
    if name == "controller.heads.weight":  # log σ̂ stays moderate, so that σ̂ does not swamp Q
        return unit_rows(normal(rng, shape)) * np.array([[1], [1], [0.4], [1]], np.float32)
    if name == "readout.out_proj.weight":  # one edit moves one of the 16 slots that r averages
        return normal(rng, shape, 4 * shape[1] ** -0.5)
    return normal(rng, shape, 1.0 if "embed" in name else shape[1] ** -0.5)


def draw_weights(
    rng: np.random.Generator,
    config: PrismeConfig,
    part: str = "",
    *,
    scale: float = 1.0,
    sharpness: float = 1.0,
    neutral: bool = False,
) -> dict[str, Array]:
    """The tensors of one part, or all.

    The stream and the slots have about the size `scale`, and attention scores the size `sharpness`.
    """
    weights = {
        name: _tensor(rng, name, tensor.shape)
        for name, tensor in weight_layout(config).items()
        if name.startswith(part)
    }
    weights = scaled(scaled(weights, scale, *_WRITERS), 1 / scale, *_READERS)
    weights = scaled(weights, sharpness, "*q_proj*")
    if "controller.in_proj.weight" in weights:
        weights["controller.in_proj.weight"][:, :-2] /= scale
        weights["controller.in_proj.weight"][:, -2:] *= config.workspace_width**0.5
    return _neutralised(config, weights) if neutral else weights


def _neutralised(config: PrismeConfig, weights: dict[str, Array]) -> dict[str, Array]:
    # A head's first and last channels turn at the same rates however channels are paired.
    kept = np.zeros(config.head_dim, np.float32)
    kept[[0, -1]] = (config.head_dim / 2) ** 0.25
    for name in matching(weights, ["*self_attn.[qk]_proj*"]):
        weights[name] *= np.resize(kept, len(weights[name]))[:, None]
    if "editor.ctx_proj.weight" in weights:
        weights["editor.ctx_proj.weight"][:, :2] = 0  # step and remaining
    return silenced(weights, "controller.in_proj*")  # u = 0, whatever f is
