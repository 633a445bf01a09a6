"""The 25 actions, and what each edit costs."""

from typing import Any

from seqconform.spec.prisme.config import EDITOR_BLOCKS, SLOTS, PrismeConfig

# By action id, the slots that it writes: 16 singles, 8 pairs, and STOP, which writes none.
MEMBERS: tuple[tuple[int, ...], ...] = (
    *((slot,) for slot in range(SLOTS)),
    *((slot, slot + 1) for slot in range(0, SLOTS, 2)),
    (),
)
STOP = len(MEMBERS) - 1
ACTION_NAMES = tuple(
    "_".join((("STOP", "SINGLE", "PAIR")[len(members)], *map(str, members))) for members in MEMBERS
)


def action_cost(config: PrismeConfig, size: Any, position: Any) -> Any:
    """c(a): the multiply-adds of editing `size` slots over those of the backbone, for one token.

    `position` counts from 0. It and `size` may be numbers or arrays.
    """
    d, w, visible = config.d_model, config.workspace_width, position + 1
    layer = 2 * d * (d + config.n_kv_heads * config.head_dim) + 3 * d * config.d_ff
    backbone = config.n_layers * (layer + 2 * d * visible) + config.vocab * d
    block = 4 * w * w + 3 * w * config.workspace_ff + 2 * w * (visible + SLOTS)
    snapshot, context_and_gate = 2 * SLOTS * w * w, 5 * w
    return (snapshot + size * (EDITOR_BLOCKS * block + context_and_gate)) / backbone
