"""Small configs whose sizes all differ. Each list starts with its simplest option."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from hypothesis import strategies as st

from spec.prisme.config import PrismeConfig

Config: TypeAlias = dict[str, Any]

# (head_dim, n_heads, n_kv_heads)
UNGROUPED = ((4, 2, 1), (8, 3, 3), (6, 3, 1), (10, 1, 1), (64, 2, 1))
GROUPED = ((6, 4, 2), (4, 6, 2), (4, 6, 3), (16, 8, 2))
STATED_HEADS = ((64, 1, 1), (64, 2, 1), (64, 2, 2))
# (workspace_width, workspace_heads, workspace_ff)
WORKSPACES = ((6, 1, 9), (12, 3, 21), (14, 2, 5), (20, 4, 50), (34, 2, 19), (64, 1, 27))
WIDE_WORKSPACES = (*WORKSPACES, (10, 5, 23), (192, 3, 300), (130, 1, 17))
# As arguments of `configs`: the widths of the smallest preset, and more than ten layers.
REAL_SIZES: tuple[dict[str, Any], ...] = (
    {"heads": UNGROUPED[:1], "layers": (11,)},
    {
        "heads": ((64, 12, 4),),
        "mlp_widths": (2048,),
        "workspaces": ((256, 4, 768),),
        "layers": (1,),
        "vocabs": (300,),
    },
)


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
    return PrismeConfig(
        vocab=draw(st.sampled_from(vocabs)),
        d_model=n_heads * head_dim,
        n_layers=draw(st.sampled_from(layers)),
        n_heads=n_heads,
        n_kv_heads=n_kv_heads,
        head_dim=head_dim,
        d_ff=draw(st.sampled_from(mlp_widths)),
        workspace_width=width,
        workspace_heads=workspace_heads,
        workspace_ff=workspace_ff,
        max_budget=draw(st.sampled_from(budgets)),
        eta_max=draw(st.sampled_from((1.0, 0.25, 0.7))),
        clip=draw(st.sampled_from((1.0, 2.2, 0.6, 8.0))),
        cost_weight=0.0 if neutral else draw(st.sampled_from((0.1, 0.0, 0.7))),
        risk_weight=draw(st.sampled_from((0.0, 0.3, 1.1))),
    )
