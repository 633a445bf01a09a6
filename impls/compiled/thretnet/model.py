"""The reference's model, with each branch as one native call whenever no gradient is needed."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqconform.impls.compiled.checks import is_native, needs_gradient
from seqconform.impls.compiled.engine import Block
from seqconform.impls.compiled.stock_methods import StockMethods
from seqconform.impls.compiled.thretnet.cells import Branches, cells
from seqconform.impls.compiled.thretnet.decoder import NativeDecoder
from seqconform.impls.compiled.thretnet.engine import ThRetNetEngine
from seqconform.impls.compiled.thretnet.kernels import Kernels
from seqconform.impls.generation import Decoder
from seqconform.impls.language_model import check_tokens
from seqconform.impls.reference import thretnet as eager
from seqconform.impls.reference.thretnet import Bank, Span, ThRetNetState
from seqconform.impls.reference.thretnet.banks import BRANCHES, Cell, Region
from seqconform.impls.reference.thretnet.cell import Banks
from seqconform.impls.reference.thretnet.parameters import Dense, Group, ReadHeads
from seqconform.impls.reference.thretnet.retention import LONGEST_WHOLE
from seqconform.impls.reference.thretnet.rows import NO_REGION, Rows
from seqconform.spec.thretnet.config import ThRetNetConfig

_ENDS = ("embed", "class_vector", "shock", "decode")  # what a whole model's call adds to its layers
_REGIONS = frozenset(Region)


def _fusable(kernels: eager.Kernels, x: Tensor, banks: Banks) -> bool:
    """cells.cpp has no backward pass, and would overlook a subclass's arithmetic."""
    inputs = chain([x], *banks.values())
    return type(kernels) is Kernels and is_native(x) and not needs_gradient(*inputs)


class Layer(Block, eager.Layer):
    def __init__(self, config: ThRetNetConfig, kernels: eager.Kernels) -> None:
        super().__init__(config, kernels)
        self.config = config

    def opens_rows(self, branch: str, form: str, x: Tensor, span: Span, *_: object) -> bool:
        # Off the CPU a longer row's scores come in a loop, which would compile for each length.
        return form == "parallel" and 1 < span.valid.shape[1] <= LONGEST_WHOLE

    def forward(
        self, branch: str, form: str, x: Tensor, span: Span, banks: Banks
    ) -> tuple[Tensor, Bank]:
        fusable = type(self) is Layer and _fusable(self.kernels, x, banks)
        own = cells(self.config, branch, Layer, False) if fusable else None
        if own is None or (weights := own.table.find(self)) is None:
            return super().forward(branch, form, x, span, banks)
        x, positions = span.rows.unpack(x), span.rows.unpack(span.positions)
        out = x.clone(memory_format=torch.contiguous_format)
        regions = torch.where(span.valid, BRANCHES[branch].region, NO_REGION)
        stacked = {name: Bank(state[None], count[None]) for name, (state, count) in banks.items()}
        call, bank = own.bind(weights, form, x, out, regions, positions, stacked)
        call()
        return span.rows.pack(out), Bank(bank.state[0], bank.count[0])


class CompiledThRetNetLM(ThRetNetEngine):
    """Its parameters, states and checkpoints are those of the reference."""

    kernels_type = Kernels
    layer_type = Layer
    known_types = (Layer, Dense, Group, ReadHeads, nn.ModuleList)

    def __init__(self, config: ThRetNetConfig) -> None:
        super().__init__(config)
        self._by_regions = self.rows.by_regions()

    def extend(self, tokens: Tensor, state: ThRetNetState) -> tuple[Tensor, ThRetNetState]:
        """A step without an EOR leaves each row in its region, which spares it all the counting."""
        self.check_state(state)
        check_tokens(tokens, self.config.vocab, batch=state.clock.shape[0])
        clock, eors = state.clock, state.eors
        stays = (
            is_native(tokens)
            and tokens.shape[1] == 1
            and not state.remaining
            and [self.config.eor] not in tokens.tolist()
            and _REGIONS.issuperset(eors.tolist())
            and type(self.rows) is Rows
            and not self._overrides("advance", "run")
        )
        fused = stays and self._fused(tokens, eors[:, None], clock[:, None], state, "recurrent")
        if not fused:
            return super().extend(tokens, state)
        return fused[0], ThRetNetState(clock + 1, eors, fused[1])

    def run(
        self,
        tokens: Tensor,
        regions: Tensor,
        state: ThRetNetState,
        form: str,
        order: Sequence[Cell],
    ) -> tuple[Tensor, Banks]:
        positions = self.rows.positions(regions, state.clock)
        fused = order == self._by_regions and self._fused(tokens, regions, positions, state, form)
        return fused or super().run(tokens, regions, state, form, order)

    def _fused(
        self, tokens: Tensor, regions: Tensor, positions: Tensor, state: ThRetNetState, form: str
    ) -> tuple[Tensor, Banks] | None:
        bound = self.bind_branches(tokens, regions, positions, state, form)
        return bound and (bound.run(), bound.banks)

    def bind_decoder(self, state: ThRetNetState) -> Decoder:
        stock = _STOCK.are_those_of(self) and type(self.rows) is Rows
        return NativeDecoder(self, state) if stock else Decoder(self, state)

    def bind_branches(
        self,
        tokens: Tensor,
        regions: Tensor,
        positions: Tensor,
        state: ThRetNetState,
        form: str,
        repeats: bool = False,
    ) -> Branches | None:
        """The native calls of `Cells.bind`, or None if the modules have to be called one by one."""
        if not is_native(tokens) or self.compiles(tokens) or self._overrides(*_ENDS):
            return None
        x, present = F.embedding(tokens, self.embedding.weight), regions.flatten().tolist()
        if not _fusable(self.kernels, x, state.banks):
            return None
        found = {}
        for name, branch in BRANCHES.items():
            if branch.region in present:
                own = cells(self.config, name, Layer, True)
                if (weights := own.table.find(self)) is None:
                    return None
                found[name] = own, weights
        banks, logits = dict(state.banks), x.new_zeros(*tokens.shape, self.config.vocab)
        calls = []
        for name, (own, weights) in found.items():
            out = logits if name == self.decoded_branch(BRANCHES[name].region) else None
            call, banks[name] = own.bind(weights, form, x, out, regions, positions, banks, repeats)
            calls.append(call)
        return Branches(calls, x, logits, banks)

    def _overrides(self, *methods: str) -> bool:
        own, base = type(self), CompiledThRetNetLM
        return any(it in vars(self) or getattr(own, it) is not getattr(base, it) for it in methods)


_STOCK = StockMethods(CompiledThRetNetLM)
