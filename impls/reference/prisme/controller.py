"""Values every action, and chooses one."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqconform.impls.configured import Configured
from seqconform.impls.reference.layers import in_wide_range
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.layers import Dense, Mlp, Norm, Table, vector
from seqconform.spec.prisme.config import BUDGET_CAP, PrismeConfig


class Decision(NamedTuple):
    heads: Tensor  # [B,T,24,4]: ĝ, ĉ, log σ̂ and harm
    costs: Tensor  # [T,24]
    values: Tensor  # [B,T,25]: Q
    actions: Tensor  # [B,T]


class Controller(Configured[PrismeConfig]):
    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        w = config.workspace_width
        self.in_proj = Dense(w + 2, w, bias=True)
        self.mlp_norm = Norm(w)
        self.mlp = Mlp(w, config.workspace_ff)
        self.slot_proj = Dense(w, w)
        self.size_embed = Table(2, w)
        self.heads = Dense(w, 4, bias=True)
        # Then ĝ = 0, so Q ≤ 0 for any λ and κ, and an untrained controller always stops.
        nn.init.zeros_(self.heads.weight)

    def forward(self, summary: Tensor, slots: Tensor, positions: Tensor, step: int) -> Decision:
        """`positions` [T] counts from the start of the whole row."""
        heads = self.heads(self.action_features(self.state_features(summary, step), slots))
        costs = self.costs(positions).to(heads.dtype)
        values = self.with_stop(self.values(heads, costs))
        return Decision(heads, costs, values, self.choose(values))

    def state_features(self, summary: Tensor, step: int) -> Tensor:
        """u [B,T,w]."""
        progress = vector(self.progress(step), summary).expand(*summary.shape[:-1], 2)
        x = self.in_proj(torch.cat((summary, progress), -1))
        return x + self.mlp(self.mlp_norm(x))

    def progress(self, step: int) -> tuple[float, float]:
        return step / BUDGET_CAP, (self.config.max_budget - step) / BUDGET_CAP

    def action_features(self, state: Tensor, slots: Tensor) -> Tensor:
        """h_a [B,T,24,w]."""
        size = self.size_embed(catalog.sizes(catalog.all_edits(slots.device)) - 1)
        return F.silu(state[..., None, :] + self.slot_proj(self.pooled(slots)) + size)

    def pooled(self, slots: Tensor) -> Tensor:
        """s_a [B,T,24,w]: the 16 slots, then the means of the 8 pairs."""
        return torch.cat((slots, slots.unflatten(-2, (-1, 2)).mean(-2)), -2)

    def costs(self, positions: Tensor) -> Tensor:
        sizes = catalog.sizes(catalog.all_edits(positions.device))
        return catalog.cost(self.config, sizes, positions[:, None].double())

    def values(self, heads: Tensor, costs: Tensor) -> Tensor:
        gain, _, log_sigma, _ = heads.unbind(-1)
        return gain - self.config.cost_weight * costs - self.risk(log_sigma)

    def risk(self, log_sigma: Tensor) -> Tensor | float:
        """κ σ̂. At κ = 0 it is 0 even where σ̂ overflows."""
        if not self.config.risk_weight:
            return 0.0
        return (self.config.risk_weight * in_wide_range(log_sigma).exp()).to(log_sigma.dtype)

    def with_stop(self, values: Tensor) -> Tensor:
        return F.pad(values, (0, 1))

    def choose(self, values: Tensor) -> Tensor:
        best, action = values[..., :STOP].max(-1)  # the first among equals
        return torch.where(best > 0, action, STOP)
