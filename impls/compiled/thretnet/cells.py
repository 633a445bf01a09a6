"""Calls cells.cpp, which takes one branch through whole layers without gradients."""

import functools
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqconform.impls.compiled.checks import require_shape
from seqconform.impls.compiled.native import Library
from seqconform.impls.compiled.weight_table import WeightTable, addresses
from seqconform.impls.reference.thretnet import Bank
from seqconform.impls.reference.thretnet.banks import BRANCHES, PHASE_DIRECTIONS
from seqconform.impls.reference.thretnet.cell import Banks
from seqconform.impls.reference.thretnet.parameters import Dense, Group, ReadHeads
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import HEADS, KEY_WIDTH, LAYERS, VALUE_WIDTH, WIDTH
from seqconform.spec.thretnet.weights import (
    CELL_SHOCKS,
    VOCABULARY_SHOCKS,
    layer_layout,
    weight_layout,
)

LIBRARY = Library(Path(__file__).with_name("cells.cpp"))
_BANK_BYTES = struct.calcsize("8P")  # two pointers for the written bank and each of three read


def _shock_names(sites: tuple[str, ...], phase: str) -> list[str]:
    return [f"{site}.{phase}.{part}" for site in sites for part in ("offset", "scale")]


def _layer_names(branch: str, phase: str) -> list[str]:
    affine = ("memory_norm", "mlp_norm", "mlp_up", "mlp_down")
    return [
        *(f"{name}.{part}" for name in affine for part in ("weight", "bias")),
        *_shock_names(CELL_SHOCKS, phase),
        *(f"write.{branch}.{part}" for part in ("key", "value", "lift")),
        *(f"meta_query.{phase}", "meta_key", "reduction", "output"),
        *(f"read.{phase}.{bank}" for bank in (branch, *BRANCHES[branch].frozen)),
    ]


def _end_names(phase: str) -> list[str]:
    return [
        *_shock_names(VOCABULARY_SHOCKS, phase),
        *("final_norm.weight", "final_norm.bias"),
        *("classifier.weight", f"class_table.{phase}", "head.weight"),
    ]


class Cells:
    """One branch of a layer or, if `whole`, of a model from its class vectors to its head."""

    def __init__(self, config: ThRetNetConfig, branch: str, layer_type: type, whole: bool) -> None:
        own, self.layers = BRANCHES[branch], LAYERS if whole else 1
        self.reads, names = (branch, *own.frozen), _layer_names(branch, own.phase)
        if whole:
            names = [f"layers.{layer}.{name}" for layer in range(LAYERS) for name in names]
            names += _end_names(own.phase)
        layout = weight_layout(config) if whole else layer_layout()
        wanted = [(name, layout[name]) for name in names]
        self.table = WeightTable(wanted, (layer_type, Dense, Group, ReadHeads, nn.ModuleList))
        self.options = struct.pack(
            "7q",
            *(own.region, len(self.reads), self.layers, config.lift_norm == "rescaled"),
            *(config.vocab, config.classes if whole else 0, PHASE_DIRECTIONS[own.phase]),
        )

    def bind(
        self,
        weights: list[Tensor],
        form: str,
        x: Tensor,
        out: Tensor | None,
        regions: Tensor,
        positions: Tensor,
        banks: Banks,
        repeats: bool = False,
    ) -> tuple[Callable[[], None], Bank]:
        """A call that takes the branch's tokens of x [B,T,256] to their places in `out`, and the
        bank that it writes.

        `weights` is what `table` found. The banks have the layers as their first axis. If the call
        `repeats`, that bank starts as a copy, and each call continues it in place.
        """
        batch, length = regions.shape
        require_shape("x", x, batch, length, WIDTH)
        require_shape("positions", positions, batch, length)
        if x.dtype != weights[0].dtype:
            raise TypeError(f"x is {x.dtype}, but the weights are {weights[0].dtype}")
        read, heads = [], (self.layers, batch, HEADS)
        for name in self.reads:
            state, count = banks[name]
            require_shape(f"bank {name}", state, *heads, KEY_WIDTH, VALUE_WIDTH)
            require_shape(f"the count of bank {name}", count, *heads)
            read += [state.to(x).contiguous(), count.to(x).contiguous()]
        written = Bank(*map(torch.clone if repeats else torch.empty_like, read[:2]))
        if repeats:
            read[:2] = written
        call = self.options + struct.pack("3q", batch, length, form == "parallel")
        call += addresses([*written, *read]).ljust(_BANK_BYTES, b"\0")
        places = regions.long().contiguous(), positions.long().contiguous()
        arguments = (x.contiguous(), out, call, addresses(weights), *places)
        return LIBRARY.bind("run_cells", *arguments, holding=(weights, read, written)), written


class Branches(NamedTuple):
    """The bound calls of a whole model's branches, with what they read and write."""

    calls: list[Callable[[], None]]
    embedded: Tensor  # [B,T,256]
    logits: Tensor
    banks: Banks

    def run(self) -> Tensor:
        for call in self.calls:
            call()
        return self.logits


cells = functools.lru_cache(maxsize=256)(Cells)
