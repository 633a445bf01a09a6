"""Turns the change in the slots into a correction of the residual stream."""

from torch import Tensor, nn

from seqconform.impls.configured import Configured
from seqconform.impls.reference.prisme.layers import Dense, attend
from seqconform.spec.prisme.config import PrismeConfig


class Readout(Configured[PrismeConfig]):
    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        w = config.workspace_width
        self.q_proj = Dense(w, w)
        self.k_proj = Dense(w, w)
        self.out_proj = Dense(w, config.d_model)
        nn.init.zeros_(self.out_proj.weight)

    def forward(self, summary: Tensor, initial: Tensor, final: Tensor) -> Tensor:
        """Δ [B,T,d]."""
        query = self.q_proj(summary)
        return self.out_proj(self.read(query, final) - self.read(query, initial))

    def read(self, query: Tensor, slots: Tensor) -> Tensor:
        """r(S) [B,T,w]."""
        return attend(query[..., None, :], self.k_proj(slots), slots, heads=1)[..., 0, :]
