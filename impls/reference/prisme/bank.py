"""The source bank, and each position's first slots."""

from torch import Tensor

from seqconform.impls.configured import Configured
from seqconform.impls.reference.prisme.layers import Dense, Norm, Table
from seqconform.spec.prisme.config import SLOTS, PrismeConfig


class Bank(Configured[PrismeConfig]):
    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        d, w = config.d_model, config.workspace_width
        self.norm = Norm(d)
        self.k_proj = Dense(d, w)
        self.v_proj = Dense(d, w)
        self.z_proj = Dense(d, w)
        self.slot_embed = Table(SLOTS, w)

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """K, V and z [B,T,w], and S0 [B,T,16,w]."""
        keys, values, summary = self.project(hidden)
        return keys, values, summary, self.first_slots(summary)

    def project(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        normed = self.norm(hidden)
        return self.k_proj(normed), self.v_proj(normed), self.z_proj(normed)

    def first_slots(self, summary: Tensor) -> Tensor:
        return self.slot_embed.weight + summary[..., None, :]
