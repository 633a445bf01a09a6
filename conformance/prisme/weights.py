"""Weights under which every path matters: each branch is as large as the stream that it joins."""

import numpy as np

from seqconform import Array, normal, unit_rows
from seqconform.conformance.common.weights import matching, scaled, zeroed
from seqconform.conformance.numerics.oracle import widened
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import BUDGET_CAP, SLOTS, PrismeConfig
from seqconform.spec.prisme.equations.workspace import GAIN, controller
from seqconform.spec.prisme.weights import weight_layout

# With streams this large, a norm's epsilon of 1e-5 or less is below float32's rounding.
NEUTRAL_SCALE = 64.0
_SAMPLE = 48  # the positions per row that `balance` looks at
BRANCHES = ("*o_proj*", "*down_proj*")  # with these at zero, a layer or block adds nothing

# The tensors that write to the residual stream or the slots, and those that read them unnormed.
_WRITERS = (
    *("*embed_tokens*", "*.o_proj*", "backbone*down_proj*", "editor*down_proj*"),
    *("*z_proj*", "*slot_embed*", "*ctx_proj*"),
)
_READERS = ("backbone.norm*", "editor.gate.weight", "*slot_proj*", "readout.[qk]_proj*")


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
    """Hide our readings, as a `stated` or `derived` clause needs: any faithful model now agrees."""
    # A head's first and last channels turn at the same rates however channels are paired.
    kept = np.zeros(config.head_dim, np.float32)
    kept[[0, -1]] = (config.head_dim / 2) ** 0.25
    for name in matching(weights, "*self_attn.[qk]_proj*"):
        weights[name] *= np.resize(kept, len(weights[name]))[:, None]
    if "editor.ctx_proj.weight" in weights:
        weights["editor.ctx_proj.weight"][:, :2] = 0  # step and remaining
    return zeroed(weights, "editor.ctx_proj.bias", "controller.in_proj*")  # u = 0, whatever f is


def favouring(weights: dict[str, Array], slot: int, scale: float) -> dict[str, Array]:
    """Have every position spend its budget on one slot, by a lead that no rounding closes."""
    weights = zeroed(weights, "controller.*")
    for name in matching(weights, "*z_proj*", "*ctx_proj*", "editor*o_proj*", "editor*down_proj*"):
        weights[name][0] = 0  # channel 0 marks the slot, so nothing else may write to it
    weights["bank.slot_embed.weight"][:, 0] = scale * (np.arange(SLOTS) == slot)
    weights["controller.slot_proj.weight"][0, 0] = 4 / scale
    weights["controller.heads.weight"][GAIN, 0] = 8
    return weights


def _uphill(weights: dict[str, Array]) -> Array:
    """The change in an action's features that raises its gain by about 1."""
    gain = weights["controller.heads.weight"][GAIN]
    return 2 * gain / (gain @ gain)


def add_drift(config: PrismeConfig, weights: dict[str, Array], drift: float) -> None:
    """Have every Q change by about `drift` over the budget, by way of the step."""
    per_step = drift * BUDGET_CAP / config.max_budget
    weights["controller.in_proj.weight"][:, -2] += per_step * _uphill(weights)


def balance(
    config: PrismeConfig,
    weights: dict[str, Array],
    summary: Array,
    slots: Array,
    positions: Array,
    step: int,
    stopping: float,
) -> None:
    """Have pairs rival singles, and the share `stopping` of the positions choose STOP."""
    some = slice(None, None, 1 + len(positions) // _SAMPLE)
    state = widened((summary[:, some], slots[:, some], positions[some], step))
    tensors = {name: weights[name] for name in weights if name.startswith("controller.")}

    def values() -> Array:
        return controller(config, widened(tensors), *state)[2][..., :STOP]

    q = values()
    lead = np.median(q[..., :SLOTS].max(axis=-1) - q[..., SLOTS:].max(axis=-1))
    weights["controller.size_embed.weight"][1] += min(lead, 2.0) * _uphill(weights)
    # Zero goes halfway between two positions' best values, so that neither is a tie.
    best = np.unique(values().max(axis=-1).round(3))
    edges = np.concatenate([[best[0] - 1], best])
    stopped = min(int(np.ceil(stopping * len(best))), len(best) - 1)
    weights["controller.heads.bias"][GAIN] -= edges[stopped : stopped + 2].mean()
