"""The four parts of the workspace, each on the C++ functions that the fused workspace runs."""

import torch
from torch import Tensor

from impls.compiled.prisme.kernels import Kernel, costs, fusable
from impls.compiled.prisme.layers import NativeLayers
from impls.reference.prisme import bank, catalog, controller, editor, readout
from impls.reference.prisme.layers import Cache
from spec.prisme.actions import STOP
from spec.prisme.config import SLOTS, PrismeConfig

_BANK = Kernel("bank", "bank.")
_EDIT = Kernel("edit", "editor.")
_CONTROLLER = Kernel("controller", "controller.")
_READOUT = Kernel("readout", "readout.")


def _contiguous(*tensors: Tensor) -> list[Tensor]:
    return [tensor.contiguous() for tensor in tensors]


class Bank(NativeLayers, bank.Bank):
    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if not fusable(hidden):
            return super().forward(hidden)
        shape, w = hidden.shape[:-1], self.config.workspace_width
        keys, values, summary = (hidden.new_empty(*shape, w) for _ in range(3))
        slots = hidden.new_empty(*shape, SLOTS, w)
        _BANK(self, hidden.contiguous(), keys, values, summary, slots, shape.numel())
        return keys, values, summary, slots


class Editor(NativeLayers, editor.Editor):
    """Spends nothing on a position whose action is STOP."""

    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        self.queries_processed = 0  # on the CPU, since it was built: the measure of its work

    def forward(
        self, slots: Tensor, keys: Tensor, values: Tensor, actions: Tensor, step: int
    ) -> Tensor:
        if not slots.is_cpu:  # a GPU would wait longer for the list of positions than it saves
            return super().forward(slots, keys, values, actions, step)
        if not fusable(slots):
            return self._edit_active(slots, keys, values, actions, step)
        edited = slots.clone(memory_format=torch.contiguous_format)
        queries = actions.new_empty(1, dtype=torch.int64)
        inputs, start = _contiguous(keys, values, actions.long()), keys.shape[1] - slots.shape[1]
        _EDIT(self, edited, *inputs, queries, step, *actions.shape, start)
        self.queries_processed += int(queries)
        return edited

    def _edit_active(
        self, slots: Tensor, keys: Tensor, values: Tensor, actions: Tensor, step: int
    ) -> Tensor:
        """The differentiable form: each request's active positions, gathered."""
        visible = self.visible(slots.shape[1], keys.shape[1], slots.device)
        rows = []
        for own, k, v, chosen in zip(slots, keys, values, actions, strict=True):
            (active,) = (chosen != STOP).nonzero(as_tuple=True)
            if len(active):
                bank = Cache(k[None], v[None])
                new = self.edit(
                    own[None, active], bank, visible[active], chosen[None, active], step
                )
                own = own.index_copy(0, active, new[0])
                self.queries_processed += 2 * len(active)
            rows.append(own)
        return torch.stack(rows)


class Controller(NativeLayers, controller.Controller):
    def forward(
        self, summary: Tensor, slots: Tensor, positions: Tensor, step: int
    ) -> controller.Decision:
        if not fusable(summary):
            return super().forward(summary, slots, positions, step)
        shape, by_size = summary.shape[:-1], costs(self.config, positions, summary.dtype)
        heads = summary.new_empty(*shape, catalog.EDITS, self.heads.out_features)
        values = summary.new_empty(*shape, catalog.EDITS + 1)
        actions = summary.new_empty(shape, dtype=torch.int64)
        inputs = _contiguous(summary, slots, by_size)
        _CONTROLLER(self, *inputs, heads, values, actions, step, shape.numel(), len(positions))
        by_edit = by_size[:, catalog.sizes(catalog.all_edits(summary.device)) - 1]
        return controller.Decision(heads, by_edit, values, actions)


class Readout(NativeLayers, readout.Readout):
    def forward(self, summary: Tensor, initial: Tensor, final: Tensor) -> Tensor:
        if not fusable(summary):
            return super().forward(summary, initial, final)
        shape = summary.shape[:-1]
        correction = summary.new_empty(*shape, self.config.d_model)
        _READOUT(self, *_contiguous(summary, initial, final), correction, shape.numel())
        return correction
