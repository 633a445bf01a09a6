"""Calls cells.cpp, which takes one branch through whole layers without gradients."""

import functools
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from impls.compiled.checks import require_shape
from impls.compiled.native import Library
from impls.compiled.weight_table import WeightTable, addresses
from impls.reference.thretnet import Bank
from impls.reference.thretnet.cell import Banks
from impls.reference.thretnet.parameters import Group
from spec.thretnet.banks import BRANCHES
from spec.thretnet.geometry import HEADS, KEY_WIDTH, VALUE_WIDTH, WIDTH
from spec.thretnet.weights import CELL_SHOCKS, layer_layout

LIBRARY = Library(Path(__file__).with_name("cells.cpp"))
MOST_READS = 3


@functools.cache
def _weight_names(branch: str) -> list[str]:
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


@functools.cache
def weight_table(branch: str, prefixes: tuple[str, ...], layer_type: type) -> WeightTable:
    """The branch's weights in each of the layers that `prefixes` name."""
    layout = layer_layout()
    wanted = [(each + name, layout[name]) for each in prefixes for name in _weight_names(branch)]
    return WeightTable(wanted, (layer_type, Group, nn.ModuleList))


class Cells:
    """One branch's cells. The kernel reads the parameters where they lie, so nothing goes stale."""

    def __init__(self, branch: str, lift_norm: str) -> None:
        self.branch, self.rescaled = branch, lift_norm == "rescaled"

    def run(
        self,
        weights: Sequence[Tensor],
        form: str,
        x: Tensor,
        positions: Tensor,
        lengths: Tensor,
        banks: Banks,
        *,
        banks_only: bool = False,
    ) -> Bank:
        """Change x [N,256], the tokens of the rows end to end, in place; return the branch's bank.

        `weights` is what a `weight_table` found, and `lengths` [B] counts each row's tokens. The
        banks have the layers as their first axis.
        """
        require_shape("x", x, positions.numel(), WIDTH)
        if x.dtype != weights[0].dtype:
            raise TypeError(f"x is {x.dtype}, but the weights are {weights[0].dtype}")
        sizes = len(weights) // len(_weight_names(self.branch)), len(lengths)
        read: list[Tensor | None] = []
        for name in (self.branch, *BRANCHES[self.branch].frozen):
            state, count = banks[name]
            require_shape(f"bank {name}", state, *sizes, HEADS, KEY_WIDTH, VALUE_WIDTH)
            require_shape(f"the count of bank {name}", count, *sizes, HEADS)
            read += [state.to(x.dtype).contiguous(), count.to(x.dtype).contiguous()]
        read += [None] * (2 * MOST_READS - len(read))
        written = Bank(*(x.new_empty(part.shape) for part in banks[self.branch]))
        options = form == "parallel", self.rescaled, banks_only
        inputs = x, addresses(weights), lengths, positions.long()
        LIBRARY.call("run_cells", *inputs, *written, *read, *sizes, len(x), *options)
        return written
