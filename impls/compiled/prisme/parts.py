"""The four parts of the workspace on native layers, for where its fused kernel does not apply."""

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import check_indices, is_native, require_shape
from seqconform.impls.compiled.prisme.cross_attention import CrossAttention
from seqconform.impls.compiled.prisme.layers import NativeLayers
from seqconform.impls.packing import Packing
from seqconform.impls.reference.prisme import bank, controller, editor, readout
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.layers import Cache, PackedCache
from seqconform.spec.prisme.config import SLOTS, PrismeConfig


class Bank(NativeLayers, bank.Bank):
    pass


class Editor(NativeLayers, editor.Editor):
    """Spends nothing on a position whose action is STOP."""

    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        self.cross_attn.__class__ = CrossAttention
        self.queries_processed = 0  # on the CPU, since it was built: the measure of its work

    def forward(
        self,
        slots: Tensor,
        keys: Tensor,
        values: Tensor,
        actions: Tensor,
        step: int,
        packing: Packing | None = None,
    ) -> Tensor:
        if not is_native(slots):  # listing the active positions would stall a GPU, or end a trace
            return super().forward(slots, keys, values, actions, step, packing)
        require_shape("slots", slots, *actions.shape, SLOTS, self.config.workspace_width)
        rows_given = len(slots if packing is None else packing.counts)
        require_shape("keys", keys, rows_given, *keys.shape[1:])
        require_shape("values", values, *keys.shape)
        check_indices("actions", actions.flatten(), STOP + 1)
        if packing is None and (keys.ndim != 3 or keys.shape[1] < slots.shape[1]):
            raise ValueError(f"keys has shape {list(keys.shape)}, too few positions for slots")
        if (actions != STOP).all():  # there is nothing to skip, so the rows can run together
            self.queries_processed += 2 * actions.numel()
            return super().forward(slots, keys, values, actions, step, packing)
        if packing is None:
            counts = (slots.shape[1],) * len(slots)
            reach = self.visible(slots.shape[1], keys.shape[1], slots.device).repeat(len(slots), 1)
        else:
            counts, reach = packing.counts, packing.positions[None] + 1
        by_row = (x.flatten(0, 1).split(counts) for x in (slots, actions, reach))
        rows = []
        for own, chosen, visible, k, v in zip(*by_row, keys, values, strict=True):
            (active,) = (chosen != STOP).nonzero(as_tuple=True)
            if len(active):
                bank = Cache(k[None], v[None])
                new = self.edit(
                    own[None, active], bank, visible[active], chosen[None, active], step
                )
                own = own.index_copy(0, active, new[0])
                self.queries_processed += 2 * len(active)
            rows.append(own)
        return torch.cat(rows).view_as(slots)

    def visible(self, length: int, banked: int, device: torch.device) -> Tensor:
        """[T]: how many rows of the bank each position may read."""
        return torch.arange(banked - length + 1, banked + 1, device=device)

    def visible_when_packed(self, bank: PackedCache) -> Tensor:
        return bank.packing.grid + 1


class Controller(NativeLayers, controller.Controller):
    pass


class Readout(NativeLayers, readout.Readout):
    pass


PARTS = (Bank, Editor, CrossAttention, editor.SlotAttention, Controller, Readout)
