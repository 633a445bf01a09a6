"""One sparse edit at each position."""

import torch
from torch import Tensor, nn

from seqconform.impls.configured import Configured
from seqconform.impls.packing import Packing
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.layers import (
    Cache,
    Dense,
    Mlp,
    Norm,
    PackedCache,
    attend,
    causal_mask,
    vector,
)
from seqconform.spec.prisme.config import (
    BUDGET_CAP,
    CLIP_EPSILON,
    EDITOR_BLOCKS,
    SLOTS,
    PrismeConfig,
)

Snapshot = tuple[Tensor, Tensor]  # the keys and values of the 16 slots


class CrossAttention(nn.Module):
    """The bank is already in the workspace's width, so only queries and outputs are projected."""

    def __init__(self, config: PrismeConfig) -> None:
        super().__init__()
        self.heads, w = config.workspace_heads, config.workspace_width
        self.q_proj = Dense(w, w)
        self.o_proj = Dense(w, w)

    def forward(self, x: Tensor, bank: Cache, visible: Tensor) -> Tensor:
        """x [B,T,members,w] reads the rows of the bank that `visible` [T,N] allows."""
        visible = visible.repeat_interleave(x.shape[2], dim=-2)

        def read(q: Tensor) -> Tensor:
            return attend(q.flatten(1, 2), bank.keys, bank.values, self.heads, visible).view_as(q)

        return self.o_proj(bank.by_row(read, self.q_proj(x)))


class SlotAttention(nn.Module):
    def __init__(self, config: PrismeConfig) -> None:
        super().__init__()
        self.heads, w = config.workspace_heads, config.workspace_width
        self.q_proj = Dense(w, w)
        self.k_proj = Dense(w, w)
        self.v_proj = Dense(w, w)
        self.o_proj = Dense(w, w)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """x [...,members,w] reads its own position's keys and values [...,16,w]."""
        return self.o_proj(attend(self.q_proj(x), keys, values, self.heads))


class Editor(Configured[PrismeConfig]):
    """Every position has two queries: a pair's members, or a single's slot twice."""

    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        w = config.workspace_width
        self.ctx_proj = Dense(3, w, bias=True)
        self.cross_norm = Norm(w)
        self.cross_attn = CrossAttention(config)
        self.slot_norm = Norm(w)
        self.slot_attn = SlotAttention(config)
        self.mlp_norm = Norm(w)
        self.mlp = Mlp(w, config.workspace_ff)
        self.gate = Dense(2 * w, 1, bias=True)

    def forward(
        self,
        slots: Tensor,
        keys: Tensor,
        values: Tensor,
        actions: Tensor,
        step: int,
        packing: Packing | None = None,
    ) -> Tensor:
        """The slots [B,T,16,w] after `actions` [B,T]. They belong to the bank's last T rows, or to
        those that `packing` names.
        """
        if packing is not None:
            bank = PackedCache(keys, values, packing)
            return self.edit(slots, bank, self.visible_when_packed(bank), actions, step)
        visible = self.visible(slots.shape[1], keys.shape[1], slots.device)
        return self.edit(slots, Cache(keys, values), visible, actions, step)

    def visible(self, length: int, banked: int, device: torch.device) -> Tensor:
        """[T,N]: the rows of the bank that each position may read."""
        return causal_mask(length, banked, device)

    def visible_when_packed(self, bank: PackedCache) -> Tensor:
        length = bank.packing.real.shape[1]
        return bank.for_each_row(self.visible(length, bank.length, bank.keys.device))

    def edit(
        self, slots: Tensor, bank: Cache, visible: Tensor, actions: Tensor, step: int
    ) -> Tensor:
        members = catalog.members(actions)[..., None].expand(*actions.shape, 2, slots.shape[-1])
        old = slots.gather(-2, members)  # [B,T,2,w]
        x = old + self.ctx_proj(self.context(actions, step).to(old.dtype))[..., None, :]
        proposed = self.propose(x, slots, bank, visible)
        return self.scatter(slots, self.write(old, proposed), actions)

    def context(self, actions: Tensor, step: int) -> Tensor:
        """[...,3]: step/R, remaining/R and k/2."""
        size = catalog.sizes(actions) / 2
        progress = vector([step, self.config.max_budget - step], size) / BUDGET_CAP
        return torch.cat((progress.expand(*size.shape, 2), size[..., None]), -1)

    def propose(self, x: Tensor, slots: Tensor, bank: Cache, visible: Tensor) -> Tensor:
        snapshot = self.snapshot(slots)
        for _ in range(EDITOR_BLOCKS):
            x = self.block(x, bank, visible, snapshot)
        return x

    def snapshot(self, slots: Tensor) -> Snapshot:
        """From the slots as they are before the write, without the context term."""
        normed = self.slot_norm(slots)
        return self.slot_attn.k_proj(normed), self.slot_attn.v_proj(normed)

    def block(self, x: Tensor, bank: Cache, visible: Tensor, snapshot: Snapshot) -> Tensor:
        x = x + self.cross_attn(self.cross_norm(x), bank, visible)
        x = x + self.slot_attn(self.slot_norm(x), *snapshot)
        return x + self.mlp(self.mlp_norm(x))

    def write(self, old: Tensor, proposed: Tensor) -> Tensor:
        return old + self.strength(old, proposed) * self.clipped(proposed - old)

    def strength(self, old: Tensor, proposed: Tensor) -> Tensor:
        """η."""
        return self.config.eta_max * self.gate(torch.cat((old, proposed), -1)).sigmoid()

    def clipped(self, change: Tensor) -> Tensor:
        return change * (self.config.clip / self.magnitude(change)).clamp(max=1).to(change.dtype)

    def magnitude(self, change: Tensor) -> Tensor:
        """max(RMS, ε). The floor is under the root, whose slope at 0 is infinite."""
        return widened(change).square().mean(-1, keepdim=True).clamp(min=CLIP_EPSILON**2).sqrt()

    def scatter(self, slots: Tensor, new: Tensor, actions: Tensor) -> Tensor:
        """Selects rather than blends, so that every other slot keeps its bits."""
        members, sizes = catalog.members(actions), catalog.sizes(actions)
        for member in range(2):
            chosen = members[..., member, None] == torch.arange(SLOTS, device=slots.device)
            chosen &= (member < sizes)[..., None]
            slots = torch.where(chosen[..., None], new[..., member, None, :], slots)
        return slots
