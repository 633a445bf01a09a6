"""The bank, the editor, the controller and the readout. Each takes its operation's arguments."""

import numpy as np

from seqconform.spec.departure import replaceable
from seqconform.spec.maths import sigmoid, silu, softmax
from seqconform.spec.prisme.actions import MEMBERS, STOP, action_cost
from seqconform.spec.prisme.config import (
    BUDGET_CAP,
    CLIP_EPSILON,
    EDITOR_BLOCKS,
    SLOTS,
    PrismeConfig,
)
from seqconform.spec.prisme.equations.layers import attend, attend_to_prefix, dense, norm, swiglu
from seqconform.spec.tensor import Array, Weights

WRITES = np.array([[slot in members for slot in range(SLOTS)] for members in MEMBERS])  # [25,16]
SIZES = WRITES.sum(axis=1)  # k
GAIN, PREDICTED_COST, LOG_SIGMA, HARM = range(4)

# Two queries per action, so that all have one shape: a single's are equal, and STOP's go unused.
_QUERIED = np.array([(members[0], members[-1]) if members else (0, 0) for members in MEMBERS])


@replaceable
def progress(config: PrismeConfig, step: int) -> list[float]:
    return [step / BUDGET_CAP, (config.max_budget - step) / BUDGET_CAP]


def bank(config: PrismeConfig, weights: Weights, hidden: Array) -> tuple[Array, ...]:
    normed = norm(weights, "bank.norm", hidden)
    keys, values, summary = (dense(weights, f"bank.{part}_proj", normed) for part in "kvz")
    return keys, values, summary, weights["bank.slot_embed.weight"] + summary[:, :, None]


def _block(
    config: PrismeConfig, weights: Weights, x: Array, snapshot: Array, keys: Array, values: Array
) -> Array:
    heads = config.workspace_heads
    q = dense(weights, "editor.cross_attn.q_proj", norm(weights, "editor.cross_norm", x))
    x = x + dense(weights, "editor.cross_attn.o_proj", attend_to_prefix(q, keys, values, heads))
    q, k, v = (
        dense(weights, f"editor.slot_attn.{part}_proj", norm(weights, "editor.slot_norm", source))
        for part, source in zip("qkv", (x, snapshot, snapshot), strict=True)
    )
    x = x + dense(weights, "editor.slot_attn.o_proj", attend(q, k, v, heads))
    return x + swiglu(weights, "editor.mlp", norm(weights, "editor.mlp_norm", x))


@replaceable
def propose(
    config: PrismeConfig,
    weights: Weights,
    slots: Array,
    keys: Array,
    values: Array,
    actions: Array,
    step: int,
) -> tuple[Array, Array]:
    """The queried slots as they are and as the blocks would have them, each [B,T,2,w]."""
    old = np.take_along_axis(slots, _QUERIED[actions][..., None], axis=2)
    context = np.array([[*progress(config, step), size / 2] for size in SIZES])[actions]
    x = old + dense(weights, "editor.ctx_proj", context)[:, :, None]
    for _ in range(EDITOR_BLOCKS):
        x = _block(config, weights, x, slots, keys, values)
    return old, x


@replaceable
def clipped(delta: Array, clip: float, epsilon: float = CLIP_EPSILON) -> Array:
    size = np.sqrt(np.mean(delta * delta, axis=-1, keepdims=True))
    return delta * np.minimum(1.0, clip / np.maximum(size, epsilon))


def write(config: PrismeConfig, weights: Weights, old: Array, proposed: Array) -> Array:
    change = clipped(proposed - old, config.clip)
    gate = dense(weights, "editor.gate", np.concatenate([old, proposed], axis=-1))
    return old + config.eta_max * sigmoid(gate) * change


def edit(
    config: PrismeConfig,
    weights: Weights,
    slots: Array,
    keys: Array,
    values: Array,
    actions: Array,
    step: int,
) -> Array:
    written = write(config, weights, *propose(config, weights, slots, keys, values, actions, step))
    after = slots.copy()
    for (row, t), action in np.ndenumerate(actions):
        for member, slot in enumerate(MEMBERS[action]):
            after[row, t, slot] = written[row, t, member]
    return after


@replaceable
def state_features(weights: Weights, x: Array) -> Array:
    return x + swiglu(weights, "controller.mlp", norm(weights, "controller.mlp_norm", x))


@replaceable
def edit_costs(config: PrismeConfig, positions: Array) -> Array:
    return action_cost(config, SIZES[:STOP], positions[:, None])


def action_values(config: PrismeConfig, heads: Array, costs: Array) -> Array:
    """Q [B,T,25], from the heads [B,T,24,4] and the costs [T,24]."""
    risk = config.risk_weight * np.exp(heads[..., LOG_SIGMA])
    edits = heads[..., GAIN] - config.cost_weight * costs - risk
    return np.concatenate([edits, np.zeros_like(edits[..., :1])], axis=-1)


def choose(values: Array) -> Array:
    edits = values[..., :STOP]
    return np.where(edits.max(axis=-1) > 0, edits.argmax(axis=-1), STOP)


def controller(
    config: PrismeConfig,
    weights: Weights,
    summary: Array,
    slots: Array,
    positions: Array,
    step: int,
) -> tuple[Array, ...]:
    clock = np.broadcast_to(progress(config, step), (*summary.shape[:2], 2))
    x = dense(weights, "controller.in_proj", np.concatenate([summary, clock], axis=-1))
    u, sizes = state_features(weights, x), SIZES[:STOP]
    means = WRITES[:STOP] @ slots / sizes[:, None]  # [B,T,24,w]
    features = silu(
        u[:, :, None]
        + dense(weights, "controller.slot_proj", means)
        + weights["controller.size_embed.weight"][sizes - 1]
    )
    heads = dense(weights, "controller.heads", features)
    costs = edit_costs(config, positions)
    values = action_values(config, heads, costs)
    return heads, costs, values, choose(values)


@replaceable
def readout(
    config: PrismeConfig, weights: Weights, summary: Array, initial: Array, final: Array
) -> Array:
    query = dense(weights, "readout.q_proj", summary)[..., None]  # [B,T,w,1]

    def read(slots: Array) -> Array:
        scores = dense(weights, "readout.k_proj", slots) @ query / np.sqrt(config.workspace_width)
        return (softmax(scores, axis=-2).mT @ slots)[..., 0, :]

    return dense(weights, "readout.out_proj", read(final) - read(initial))
