"""Faults in the bank and in the readout."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, with_attribute
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.layers import attend
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.spec.prisme.operations import BANK, MODEL, READOUT


@entry("prisme.bank.projections")
def summary_before_norm() -> Operations:
    """z is projected from H itself."""
    return mutate(
        Bank, BANK, MODEL, project=lambda self, h: (*Bank.project(self, h)[:2], self.z_proj(h))
    )


@entry("prisme.bank.first-slots")
def scaled_slot_embedding() -> Operations:
    """The slot embeddings are multiplied by the root of their width."""
    return mutate(
        Bank,
        BANK,
        MODEL,
        first_slots=lambda self, z: self.slot_embed.weight * z.shape[-1] ** 0.5 + z[..., None, :],
    )


@entry("prisme.bank.norm-epsilon")
def bank_epsilon() -> Operations:
    """The bank's norm has float32's machine epsilon, which is torch's default."""
    return mutate(with_attribute(Bank, "norm", "eps", torch.finfo(torch.float32).eps), BANK, MODEL)


@entry("prisme.model.equations")
def bank_epsilon_in_model() -> Operations:
    """The bank's norm has the epsilon 1e-5, in a model that offers no part."""
    return mutate(with_attribute(Bank, "norm", "eps", 1e-5))


@entry("prisme.readout.differential", "prisme.readout.formula")
def absolute_readout() -> Operations:
    """The read of S0 is not subtracted."""
    return mutate(
        Readout,
        READOUT,
        MODEL,
        forward=lambda self, z, _, final: self.out_proj(self.read(self.q_proj(z), final)),
    )


@entry("prisme.readout.formula")
def read_of_difference() -> Operations:
    """The slots are subtracted first, and read once."""
    return mutate(
        Readout,
        READOUT,
        MODEL,
        forward=lambda self, z, initial, final: self.out_proj(
            self.read(self.q_proj(z), final - initial)
        ),
    )


@entry("prisme.readout.formula")
def multi_head_readout() -> Operations:
    """The readout has the editor's heads, not one."""

    def read(self: Readout, query: Tensor, slots: Tensor) -> Tensor:
        heads = self.config.workspace_heads
        return attend(query[..., None, :], self.k_proj(slots), slots, heads)[..., 0, :]

    return mutate(Readout, READOUT, MODEL, read=read)


@entry("prisme.readout.large-scores")
def unshifted_softmax() -> Operations:
    """The readout's softmax does not subtract its largest score, and so overflows."""

    def read(self: Readout, query: Tensor, slots: Tensor) -> Tensor:
        weights = (self.k_proj(slots) @ query[..., None] / query.shape[-1] ** 0.5).exp()
        return (weights / weights.sum(-2, keepdim=True) * slots).sum(-2)

    return mutate(Readout, READOUT, MODEL, read=read)


@entry("prisme.model.equations")
def stated_readout_averages_keys() -> Operations:
    """The readout averages the projected slots W_k S, and not the slots."""

    def read(self: Readout, query: Tensor, slots: Tensor) -> Tensor:
        keys = self.k_proj(slots)
        return attend(query[..., None, :], keys, keys, heads=1)[..., 0, :]

    return mutate(Readout, read=read)
