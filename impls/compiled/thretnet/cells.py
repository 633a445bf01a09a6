"""Calls cells.cpp, which takes one branch through whole layers without gradients."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from impls.compiled.native import Library
from impls.compiled.thretnet.kernels import require_shape
from impls.reference.thretnet import Bank
from impls.reference.thretnet.cell import Banks
from spec.thretnet.banks import BRANCHES
from spec.thretnet.geometry import HEADS, KEY_WIDTH, VALUE_WIDTH, WIDTH
from spec.thretnet.weights import CELL_SHOCKS, layer_layout

LIBRARY = Library(Path(__file__).with_name("cells.cpp"))
MOST_READS = 3


@functools.cache
def weight_names(branch: str) -> list[str]:
    """In the order of `Weights` in cells.cpp. The read heads are padded with the active one."""
    phase = BRANCHES[branch].phase
    reads = (branch, *BRANCHES[branch].frozen, branch, branch)[:MOST_READS]
    affine = ("memory_norm", "mlp_norm", "mlp_up", "mlp_down")
    return [
        *(f"{name}.{part}" for name in affine for part in ("weight", "bias")),
        *(f"{site}.{phase}.{part}" for site in CELL_SHOCKS for part in ("offset", "scale")),
        *(f"write.{branch}.{part}" for part in ("key", "value", "lift")),
        *(f"meta_query.{phase}", "meta_key", "reduction", "output"),
        *(f"read.{phase}.{bank}" for bank in reads),
    ]


class _Checked(NamedTuple):
    addresses: list[int]
    table: Tensor
    tensors: list[Tensor]  # held, so that no other tensor can take their addresses
    dtype: torch.dtype


class Cells:
    """One branch's cells. The kernel reads the parameters where they lie, so nothing goes stale."""

    def __init__(self, branch: str, lift_norm: str) -> None:
        self.branch, self.rescaled = branch, lift_norm == "rescaled"
        self._paths = [(name.split(".")[:-1], name.split(".")[-1]) for name in weight_names(branch)]
        self._checked: _Checked | None = None

    def _weights(self, layers: Sequence[nn.Module], dtype: torch.dtype) -> _Checked:
        # Through the modules' own dicts: attribute access would take a third of a decoding step.
        tensors: list[Any] = []
        for layer in layers:
            for owners, name in self._paths:
                owner: Any = layer
                for step in owners:
                    owner = owner._modules[step]
                tensors.append(owner._parameters[name].contiguous())
        addresses, checked = list(map(Tensor.data_ptr, tensors)), self._checked
        if checked is None or (checked.addresses, checked.dtype) != (addresses, dtype):
            layout = layer_layout()
            for name, tensor in zip(weight_names(self.branch) * len(layers), tensors, strict=True):
                require_shape(name, tensor, *layout[name].shape)
                if not tensor.is_cpu or tensor.dtype != dtype:
                    raise TypeError(
                        f"{name} is {tensor.dtype} on {tensor.device}, not {dtype} on the CPU"
                    )
            held = [tensor.detach() for tensor in tensors]
            checked = self._checked = _Checked(addresses, torch.tensor(addresses), held, dtype)
        return checked

    def run(
        self,
        layers: Sequence[nn.Module],
        form: str,
        x: Tensor,
        positions: Tensor,
        lengths: Tensor,
        banks: Banks,
        *,
        banks_only: bool = False,
    ) -> Bank:
        """Change x [N,256], the tokens of the rows end to end, in place; return the branch's bank.

        `lengths` [B] counts each row's tokens. The banks have the layers as their first axis.
        """
        require_shape("x", x, len(positions), WIDTH)
        sizes = len(layers), len(lengths)
        read: list[Tensor | None] = []
        for name in (self.branch, *BRANCHES[self.branch].frozen):
            state, count = banks[name]
            require_shape(f"bank {name}", state, *sizes, HEADS, KEY_WIDTH, VALUE_WIDTH)
            require_shape(f"the count of bank {name}", count, *sizes, HEADS)
            read += [state.to(x.dtype).contiguous(), count.to(x.dtype).contiguous()]
        read += [None] * (2 * MOST_READS - len(read))
        written = Bank(*(x.new_empty(part.shape) for part in banks[self.branch]))
        weights = self._weights(layers, x.dtype)
        options = form == "parallel", self.rescaled, banks_only
        inputs = x, weights.table, lengths, positions.long()
        LIBRARY.call("run_cells", *inputs, *written, *read, *sizes, len(x), *options)
        return written
