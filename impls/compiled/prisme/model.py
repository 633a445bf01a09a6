"""The compiled PRISME language model."""

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import require_shape
from seqconform.impls.compiled.prisme.backbone import Attention, Backbone
from seqconform.impls.compiled.prisme.cache import grown, placement
from seqconform.impls.compiled.prisme.engine import Layer, PrismeEngine
from seqconform.impls.compiled.prisme.kernels import Kernel, costs
from seqconform.impls.compiled.prisme.layers import BUILDING_BLOCKS
from seqconform.impls.compiled.prisme.parts import PARTS, Bank, Controller, Editor, Readout
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.model import Trace
from seqconform.spec.prisme.config import BUDGET_CAP

_WORKSPACE = Kernel("workspace", PARTS, "", "bank.", "editor.", "controller.", "readout.")


class CompiledPrismeLM(PrismeEngine):
    """With gradients off on the CPU, one kernel runs the layers and another the workspace.

    With gradients on, and where a layer is hooked or replaced, the reference's steps run on
    differentiable native layers; on a GPU, on torch's own.
    """

    backbone_type = Backbone
    bank_type = Bank
    editor_type = Editor
    controller_type = Controller
    readout_type = Readout
    known_types = (Backbone, Layer, Attention, *PARTS, *BUILDING_BLOCKS)
    editor: Editor

    def workspace(self, hidden: Tensor, bank: Cache) -> tuple[Tensor, Trace, Cache]:
        if (kernel := _WORKSPACE.bind(self, hidden)) is None:
            return super().workspace(hidden, bank)
        (batch, length, _), before = hidden.shape, bank
        require_shape("hidden", hidden, batch, length, self.config.d_model)
        hidden = hidden.clone(memory_format=torch.contiguous_format)
        store, (bank,) = grown((bank,), 1, self.config.workspace_width, hidden)
        actions = hidden.new_empty(batch, length, BUDGET_CAP, dtype=torch.int64)
        trace, queries = Trace(actions, hidden.new_empty(actions.shape)), actions.new_empty(1)
        start = before.start
        positions = start.tolist() if isinstance(start, Tensor) else range(start, start + length)
        prices = costs(self.config, positions, hidden.dtype)
        kernel(hidden, prices, *trace, queries, store, store.shape[2], *placement(before, hidden))
        self.editor.queries_processed += int(queries)
        return hidden, trace, bank
