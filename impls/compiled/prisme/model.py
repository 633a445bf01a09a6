"""The compiled PRISME language model."""

import torch
from torch import Tensor

from impls.compiled.cuda_prisme import GraphedPrismeLM
from impls.compiled.prisme.backbone import Backbone
from impls.compiled.prisme.cache import grown
from impls.compiled.prisme.kernels import Kernel, costs, fusable
from impls.compiled.prisme.parts import Bank, Controller, Editor, Readout
from impls.reference.prisme.layers import Cache
from impls.reference.prisme.model import Trace
from spec.prisme.config import BUDGET_CAP

_WORKSPACE = Kernel("workspace", "", "bank.", "editor.", "controller.", "readout.")


class CompiledPrismeLM(GraphedPrismeLM):
    """With gradients off on the CPU, a call is three kernels: layers, workspace and head.

    Those read the weights directly, so hooks on submodules do not run. With gradients on, the
    reference's steps run on differentiable native layers; on a GPU, on torch's own.
    """

    backbone_type = Backbone
    bank_type = Bank
    editor_type = Editor
    controller_type = Controller
    readout_type = Readout
    editor: Editor

    def workspace(self, hidden: Tensor, bank: Cache) -> tuple[Tensor, Trace, Cache]:
        if not fusable(hidden):
            return super().workspace(hidden, bank)
        (batch, length, _), start = hidden.shape, bank.length
        hidden = hidden.clone(memory_format=torch.contiguous_format)
        store, (bank,) = grown((bank,), length, like=hidden)
        actions = hidden.new_empty(batch, length, BUDGET_CAP, dtype=torch.int64)
        trace, queries = Trace(actions, hidden.new_empty(actions.shape)), actions.new_empty(1)
        prices = costs(self.config, range(start, start + length), hidden.dtype)
        _WORKSPACE(
            self, hidden, prices, *trace, queries, store.rows, store.capacity, batch, length, start
        )
        self.editor.queries_processed += int(queries)
        return hidden, trace, bank
