"""All of ThRetNet's arithmetic that holds no weights, as methods that a subclass can replace."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.reference.thretnet.maps import Maps
from seqconform.impls.reference.thretnet.retention import Retention, widening
from seqconform.spec.thretnet.geometry import CLASS_NORM_FLOOR, META_WIDTH


class Kernels(Maps, Retention):
    """The maps, retention, and the two attentions: over the banks and over the classes."""

    def select_banks(
        self, reads: Tensor, visible: Tensor, query: Tensor, meta_key: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Mix reads [B,T,N,8,48]; return the mixture [B,T,384] and the shares [B,T,N]."""
        # A share of 0 would not hide a read that is not finite.
        seen = torch.where(visible[..., None, None], reads, 0)
        normed = self.head_norm(seen).flatten(-2)
        shares = self.shares(self.meta_scores(normed, query, meta_key), visible)
        return (shares[..., None] * normed).sum(-2), shares

    @widening
    def meta_scores(self, normed: Tensor, query: Tensor, meta_key: Tensor) -> Tensor:
        return (self.linear(normed, meta_key) * query[..., None, :]).sum(-1) / math.sqrt(META_WIDTH)

    def shares(self, scores: Tensor, visible: Tensor) -> Tensor:
        return scores.masked_fill(~visible, -math.inf).softmax(-1)

    def class_phase(
        self, x: Tensor, positions: Tensor, classifier: Tensor, table: Tensor, direction: int
    ) -> tuple[Tensor, Tensor]:
        """The rotated blend of the class vectors [B,T,256], and its coefficients [B,T,C]."""
        coefficients = self.class_coefficients(x, classifier)
        blend = coefficients @ table.to(coefficients.dtype)
        return self.rotate(blend, self.turn(direction * positions)), coefficients

    @widening
    def class_coefficients(self, x: Tensor, classifier: Tensor) -> Tensor:
        return F.normalize(self.linear(x, classifier), dim=-1, eps=CLASS_NORM_FLOOR)
