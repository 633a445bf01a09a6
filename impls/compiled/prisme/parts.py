"""The four parts of the workspace, each on the C++ functions that the fused workspace runs."""

import torch
from torch import Tensor

from impls.compiled.checks import (
    check_indices,
    check_shapes,
    compute_dtype,
    is_native,
    require_shape,
)
from impls.compiled.prisme.cross_attention import CrossAttention
from impls.compiled.prisme.kernels import Kernel, costs
from impls.compiled.prisme.layers import NativeLayers
from impls.reference.prisme import bank, catalog, controller, editor, readout
from impls.reference.prisme.layers import Cache
from spec.prisme.actions import STOP
from spec.prisme.config import SLOTS, PrismeConfig


def _contiguous(*tensors: Tensor) -> list[Tensor]:
    return [tensor.contiguous() for tensor in tensors]


def _positions_of(config: PrismeConfig, summary: Tensor, **slots: Tensor) -> torch.Size:
    """The leading axes of summary [...,w], which each of `slots` [...,16,w] must share."""
    shape, w = summary.shape[:-1], config.workspace_width
    require_shape("summary", summary, *shape, w)
    for name, each in slots.items():
        compute_dtype(name, each)  # a kernel would take integers for floats
        require_shape(name, each, *shape, SLOTS, w)
    return shape


class Bank(NativeLayers, bank.Bank):
    """A norm and three dense layers, which need no kernel of their own."""


class Editor(NativeLayers, editor.Editor):
    """Spends nothing on a position whose action is STOP."""

    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        self.cross_attn.__class__ = CrossAttention
        self.queries_processed = 0  # on the CPU, since it was built: the measure of its work

    def forward(
        self, slots: Tensor, keys: Tensor, values: Tensor, actions: Tensor, step: int
    ) -> Tensor:
        if not is_native(slots):  # listing the active positions would stall a GPU, or end a trace
            return super().forward(slots, keys, values, actions, step)
        if (kernel := _EDIT.bind(self, slots)) is None:
            return self._edit_active(slots, keys, values, actions, step)
        size = check_shapes(
            slots=(slots, "B T S w"), keys=(keys, "B N w"), values=(values, "B N w")
        )
        require_shape("slots", slots, size["B"], size["T"], SLOTS, self.config.workspace_width)
        require_shape("actions", actions, size["B"], size["T"])
        check_indices("actions", actions.flatten(), STOP + 1)
        if (start := size["N"] - size["T"]) < 0:
            raise ValueError(f"keys has {size['N']} positions, fewer than the {size['T']} of slots")
        edited = slots.clone(memory_format=torch.contiguous_format)
        queries = actions.new_empty(1, dtype=torch.int64)
        inputs = _contiguous(keys, values, actions.long())
        kernel(edited, *inputs, queries, int(step), *actions.shape, start)
        self.queries_processed += int(queries)
        return edited

    def visible(self, length: int, banked: int, device: torch.device) -> Tensor:
        """[T]: how many rows of the bank each position may read."""
        return torch.arange(banked - length + 1, banked + 1, device=device)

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
        if (kernel := _CONTROLLER.bind(self, summary)) is None:
            return super().forward(summary, slots, positions, step)
        shape = _positions_of(self.config, summary, slots=slots)
        require_shape("positions", positions, shape[-1])
        by_size = costs(self.config, positions, summary.dtype)
        heads = summary.new_empty(*shape, catalog.EDITS, self.heads.out_features)
        values = summary.new_empty(*shape, catalog.EDITS + 1)
        actions = summary.new_empty(shape, dtype=torch.int64)
        inputs = _contiguous(summary, slots, by_size)
        kernel(*inputs, heads, values, actions, int(step), shape.numel(), len(positions))
        by_edit = by_size[:, catalog.sizes(catalog.all_edits(summary.device)) - 1]
        return controller.Decision(heads, by_edit, values, actions)


class Readout(NativeLayers, readout.Readout):
    def forward(self, summary: Tensor, initial: Tensor, final: Tensor) -> Tensor:
        if (kernel := _READOUT.bind(self, summary)) is None:
            return super().forward(summary, initial, final)
        shape = _positions_of(self.config, summary, initial=initial, final=final)
        correction = summary.new_empty(*shape, self.config.d_model)
        kernel(*_contiguous(summary, initial, final), correction, shape.numel())
        return correction


PARTS = (Bank, Editor, CrossAttention, editor.SlotAttention, Controller, Readout)
_EDIT = Kernel("edit", PARTS, "editor.")
_CONTROLLER = Kernel("controller", PARTS, "controller.")
_READOUT = Kernel("readout", PARTS, "readout.")
