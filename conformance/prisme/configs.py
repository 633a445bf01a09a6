"""Small configs whose sizes all differ. Each list starts with its simplest option."""

from collections.abc import Sequence

from hypothesis import strategies as st

from seqconform import factored
from seqconform.conformance.core.scope import fit, pinned_or
from seqconform.spec.prisme.config import PrismeConfig

# (head_dim, n_heads, n_kv_heads)
UNGROUPED = ((4, 2, 1), (8, 3, 3), (6, 3, 1), (10, 1, 1), (64, 2, 1))
GROUPED = ((6, 4, 2), (4, 6, 2), (4, 6, 3), (16, 8, 2))
STATED_HEADS = ((64, 1, 1), (64, 2, 1), (64, 2, 2))
# (workspace_width, workspace_heads, workspace_ff)
WORKSPACES = ((6, 1, 9), (12, 3, 21), (14, 2, 5), (20, 4, 50), (34, 2, 19), (64, 1, 27))
WIDE_WORKSPACES = (*WORKSPACES, (10, 5, 23), (192, 3, 300), (130, 1, 17))


def _attention(kv_heads: int, group: int, pairs: int) -> dict[str, int]:
    heads = {"n_heads": kv_heads * group, "n_kv_heads": kv_heads}
    return {**heads, "head_dim": 2 * pairs, "d_model": kv_heads * group * 2 * pairs}


def _workspace(heads: int, size: int) -> dict[str, int]:
    return {"workspace_heads": heads, "workspace_width": heads * size * (1 + heads * size % 2)}


@st.composite
def configs(
    draw: st.DrawFn,
    *,
    neutral: bool = False,
    heads: Sequence[tuple[int, int, int]] = (),
    workspaces: Sequence[tuple[int, int, int]] = WORKSPACES,
    vocabs: Sequence[int] = (13, 29, 67, 300),
    mlp_widths: Sequence[int] = (11, 37, 70),
    layers: Sequence[int] = (1, 2, 3),
    budgets: Sequence[int] = range(1, 9),
) -> PrismeConfig:
    heads = heads or (UNGROUPED if neutral else UNGROUPED + GROUPED)
    head_dim, n_heads, n_kv_heads = draw(st.sampled_from(heads))
    width, workspace_heads, workspace_ff = draw(st.sampled_from(workspaces))
    drawn = {
        "vocab": draw(st.sampled_from(vocabs)),
        "n_layers": draw(st.sampled_from(layers)),
        "d_ff": draw(st.sampled_from(mlp_widths)),
        "workspace_ff": workspace_ff,
        "max_budget": draw(st.sampled_from(budgets)),
        "eta_max": draw(st.sampled_from((1.0, 0.25, 0.7))),
        "clip": draw(st.sampled_from((1.0, 2.2, 0.6, 8.0))),
        "cost_weight": 0.0 if neutral else draw(st.sampled_from((0.1, 0.0, 0.7))),
        "risk_weight": draw(st.sampled_from((0.0, 0.3, 1.1))),
    }
    n_kv_heads = pinned_or("n_kv_heads", n_kv_heads)
    workspace_heads = pinned_or("workspace_heads", workspace_heads)
    group, pairs = pinned_or("n_heads", n_heads) // n_kv_heads, pinned_or("head_dim", head_dim) // 2
    size = pinned_or("workspace_width", width) // workspace_heads
    return PrismeConfig(
        **{name: fit(name, value) for name, value in drawn.items()},
        **factored((n_kv_heads, group, pairs), _attention),
        **factored((workspace_heads, size), _workspace),
    )
