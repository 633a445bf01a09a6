"""One layer's weights, and the eight steps that a branch takes through them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqconform.impls.packing import LEVEL, Layout
from seqconform.impls.reference.thretnet import parameters
from seqconform.impls.reference.thretnet.banks import BANKS, BRANCHES
from seqconform.impls.reference.thretnet.kernels import Kernels
from seqconform.impls.reference.thretnet.parameters import Dense, Group, zeros
from seqconform.impls.reference.thretnet.retention import Bank
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import (
    HEADS,
    KEY_WIDTH,
    META_WIDTH,
    MLP_WIDTH,
    READ_WIDTH,
    WIDTH,
)
from seqconform.spec.thretnet.weights import BUTTERFLY_SHAPE, LIFT_SHAPE, REDUCTION_SHAPE

Banks = Mapping[str, Bank]


class Span(NamedTuple):
    """Each row's tokens of one region, moved to the left and padded to the longest."""

    positions: Tensor  # [B,T]: the clock
    valid: Tensor  # [B,T]: False at the padding
    turn: Tensor  # the rotation by `positions`
    rows: Layout = LEVEL  # in a padded call it packs the stream, and `positions` too


def by_head(x: Tensor) -> Tensor:
    """[B,T,8·D] as [B,8,T,D]."""
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


class Layer(nn.Module):
    """A cell is this layer run for one branch, which is named after the bank that it writes."""

    branches = BRANCHES

    def __init__(self, config: ThRetNetConfig, kernels: Kernels) -> None:
        super().__init__()
        self.kernels = kernels
        self.lift_norm = config.lift_norm
        self.memory_norm, self.mlp_norm = parameters.norm(), parameters.norm()
        self.memory_in, self.memory_out = parameters.shocks(), parameters.shocks()
        self.mlp_in, self.mlp_out = parameters.shocks(), parameters.shocks()
        self.read = parameters.read_heads()
        self.write = Group(**{bank: _writer() for bank in BANKS})
        self.meta_query = parameters.per_phase(META_WIDTH, WIDTH)
        self.meta_key = parameters.normal(META_WIDTH, READ_WIDTH)
        self.reduction = zeros(*REDUCTION_SHAPE)
        self.output = zeros(*BUTTERFLY_SHAPE)
        self.mlp_up = Dense(MLP_WIDTH, WIDTH, kernels)
        self.mlp_down = Dense(WIDTH, MLP_WIDTH, kernels)

    def forward(
        self, branch: str, form: str, x: Tensor, span: Span, banks: Banks
    ) -> tuple[Tensor, Bank]:
        """Return the stream x [B,T,256] and the branch's own bank after this layer.

        The "parallel" form starts that bank empty; the "recurrent" one continues it.
        """
        u = self.shock(self.memory_in, branch, self.norm(self.memory_norm, x))
        recalled, bank = self.memory(branch, form, u, span, banks)
        x = x + self.shock(self.memory_out, branch, recalled)
        w = self.shock(self.mlp_in, branch, self.norm(self.mlp_norm, x))
        return x + self.shock(self.mlp_out, branch, self.mlp(w)), bank

    def norm(self, norm: Group, x: Tensor) -> Tensor:
        return self.kernels.layer_norm(x, norm.weight, norm.bias)

    def shock(self, site: Group, branch: str, x: Tensor) -> Tensor:
        shock = site[self.branches[branch].phase]
        return self.kernels.shock(x, shock.offset, shock.scale)

    def mlp(self, w: Tensor) -> Tensor:
        return self.mlp_down(self.kernels.gelu(self.mlp_up(w)))

    def memory(
        self, branch: str, form: str, u: Tensor, span: Span, banks: Banks
    ) -> tuple[Tensor, Bank]:
        q = self.queries(branch, branch, u, span)
        k, v = self.keys(branch, u, span), self.values(branch, u)
        unpack, pack = span.rows.unpack, span.rows.pack  # each row has its own banks
        read, bank = self.active_read(
            form, unpack(q, axis=2), unpack(k, axis=2), unpack(v, axis=2), span, banks[branch]
        )
        reads = [read]
        for name in self.branches[branch].frozen:
            q = unpack(self.queries(branch, name, u, span), axis=2)
            reads.append(self.kernels.frozen_read(q, self.frozen_state(branch, name, banks)))
        visible = pack(self.visible(branch, banks)[:, None].expand(-1, read.shape[2], -1))
        query = self.meta(branch, u)
        stacked = pack(torch.stack([read.transpose(1, 2) for read in reads], 2))
        selected, _ = self.kernels.select_banks(stacked, visible, query, self.meta_key)
        return self.project(selected.to(u.dtype)), bank

    def read_head(self, branch: str, bank: str) -> Tensor:
        return self.read[self.branches[branch].phase](bank)

    def queries(self, branch: str, bank: str, u: Tensor, span: Span) -> Tensor:
        return by_head(
            self.kernels.rotate(self.kernels.linear(u, self.read_head(branch, bank)), span.turn)
        )

    def keys(self, branch: str, u: Tensor, span: Span) -> Tensor:
        mixed = self.kernels.butterfly(u, self.write[branch].key)
        return by_head(self.kernels.rotate(mixed, span.turn)) / math.sqrt(KEY_WIDTH)

    def values(self, branch: str, u: Tensor) -> Tensor:
        mixed = self.kernels.butterfly(u, self.write[branch].value)
        return by_head(self.kernels.lift(mixed, self.write[branch].lift, self.lift_norm))

    def active_read(
        self, form: str, q: Tensor, k: Tensor, v: Tensor, span: Span, bank: Bank
    ) -> tuple[Tensor, Bank]:
        kernels = self.kernels
        if form == "parallel":
            read = kernels.parallel_retention(q, k, v)
            return read, kernels.parallel_bank(k, v, valid=span.valid)
        read, state, count = kernels.recurrent_retention(q, k, v, *bank, valid=span.valid)
        return read, Bank(state, count)

    def frozen_state(self, branch: str, bank: str, banks: Banks) -> Tensor:
        state = banks[bank].state
        return state.detach() if bank in self.branches[branch].detached else state

    def visible(self, branch: str, banks: Banks) -> Tensor:
        """[B,N]: the active bank, and then each frozen one if anything wrote it."""
        active = torch.ones_like(banks[branch].written)
        frozen = [banks[name].written for name in self.branches[branch].frozen]
        return torch.stack([active, *frozen], -1)

    def meta(self, branch: str, u: Tensor) -> Tensor:
        return self.kernels.linear(u, self.meta_query[self.branches[branch].phase])

    def project(self, selected: Tensor) -> Tensor:
        return self.kernels.butterfly(self.kernels.reduction(selected, self.reduction), self.output)


def _writer() -> Group:
    return Group(
        key=zeros(*BUTTERFLY_SHAPE), value=zeros(*BUTTERFLY_SHAPE), lift=zeros(*LIFT_SHAPE)
    )
