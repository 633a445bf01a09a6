"""The ThRetNet language model."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqconform.impls.batches import check_rows, take_rows
from seqconform.impls.language_model import (
    LanguageModel,
    check_count,
    check_token_layout,
    check_tokens,
)
from seqconform.impls.packing import LEVEL, Packing, of_each_row
from seqconform.impls.reference.thretnet import parameters
from seqconform.impls.reference.thretnet.banks import (
    BANKS,
    BRANCHES,
    DECODED_BRANCH,
    MAX_CONSUMED_EORS,
    PHASE_DIRECTIONS,
    Cell,
    Region,
)
from seqconform.impls.reference.thretnet.cell import Banks, Layer, Span
from seqconform.impls.reference.thretnet.kernels import Kernels
from seqconform.impls.reference.thretnet.parameters import Group
from seqconform.impls.reference.thretnet.retention import Bank
from seqconform.impls.reference.thretnet.rows import NO_REGION, Rows
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import LAYERS, WIDTH
from seqconform.spec.thretnet.weights import weight_layout


class ThRetNetState(NamedTuple):
    """An immutable value: any number of continuations may start from one state."""

    clock: Tensor  # [B]: tokens consumed
    eors: Tensor  # [B]: EORs consumed
    banks: Banks  # each with the layers as its first axis
    remaining: tuple[int, ...] = ()  # see `with_remaining`


class ThRetNetLM(LanguageModel[ThRetNetConfig, ThRetNetState]):
    """`forward` and `prefill` read in the parallel form; `step` and `extend` in the recurrent one.

    A subclass changes the arithmetic by naming its own `kernels_type`, `layer_type` or `rows_type`.
    """

    architecture = "thretnet"
    config_type = ThRetNetConfig
    weight_layout = staticmethod(weight_layout)
    kernels_type: ClassVar[type[Kernels]] = Kernels
    layer_type: ClassVar[type[Layer]] = Layer
    rows_type: ClassVar[type[Rows]] = Rows

    def __init__(self, config: ThRetNetConfig) -> None:
        super().__init__(config)
        self.kernels, self.rows = self.kernels_type(), self.rows_type(config)
        self.embedding = Group(weight=parameters.normal(config.vocab, WIDTH))
        self.classifier = Group(weight=parameters.normal(config.classes, WIDTH))
        self.class_table = parameters.per_phase(config.classes, WIDTH)
        self.vocab_in, self.vocab_out = parameters.shocks(), parameters.shocks()
        self.layers = nn.ModuleList(self.layer_type(config, self.kernels) for _ in range(LAYERS))
        self.final_norm = parameters.norm()
        self.head = Group(weight=self.embedding.weight)

    def init_state(self, batch: int) -> ThRetNetState:
        check_count("batch", batch, least=1)
        empty = Bank.empty(LAYERS, batch, like=self.embedding.weight)
        zero = empty.count.new_zeros(batch, dtype=torch.int64)
        return ThRetNetState(zero, zero, dict.fromkeys(BANKS, empty))

    def forward(self, tokens: Tensor) -> Tensor:
        """Logits [B,T,vocab] for whole rows of tokens [B,T]."""
        return self.prefill(tokens)[0]

    def forward_by_cuts(self, tokens: Tensor) -> Tensor:
        return self._parallel(tokens, self.rows.by_cuts())[0]

    def forward_by_regions(self, tokens: Tensor) -> Tensor:
        return self._parallel(tokens, self.rows.by_regions())[0]

    def prefill(self, tokens: Tensor, mask: Tensor | None = None) -> tuple[Tensor, ThRetNetState]:
        """`forward`, and the state that `step` and `extend` continue."""
        if mask is None:
            return self._parallel(tokens, self.rows.by_regions())
        check_token_layout(tokens)
        return self.run_padded(self.read_prompts, tokens, mask, self.init_state(len(tokens)))

    def read_prompts(self, tokens: Tensor, empty: ThRetNetState) -> tuple[Tensor, ThRetNetState]:
        """`prefill` from an empty state, which says where the pads are."""
        check_tokens(tokens, self.config.vocab)
        regions = self.regions(tokens, empty)
        return self.advance(tokens, regions, empty, "parallel", self.rows.by_regions())

    def _parallel(self, tokens: Tensor, order: Sequence[Cell]) -> tuple[Tensor, ThRetNetState]:
        check_tokens(tokens, self.config.vocab)
        state = self.init_state(tokens.shape[0])
        return self.advance(tokens, self.regions(tokens, state), state, "parallel", order)

    def extend(self, tokens: Tensor, state: ThRetNetState) -> tuple[Tensor, ThRetNetState]:
        self.check_state(state)
        check_tokens(tokens, self.config.vocab, batch=state.clock.shape[0])
        regions = self.regions(tokens, state)
        return self.advance(tokens, regions, state, "recurrent", self.rows.by_regions())

    def regions(self, tokens: Tensor, state: ThRetNetState) -> Tensor:
        """[B,T]: each token's `Region`. A pad has none, and is no EOR whatever it holds."""
        if not state.remaining:
            return self.rows.regions(tokens, state.eors)
        left = state.clock.new_tensor(of_each_row(state.remaining, len(tokens)))
        pads = torch.arange(tokens.shape[1], device=tokens.device) >= left[:, None]
        regions = self.rows.regions(tokens.masked_fill(pads, -1), state.eors)
        return regions.masked_fill(pads, NO_REGION)

    def check_state(self, state: ThRetNetState) -> None:
        if not isinstance(state, ThRetNetState):
            raise TypeError(
                f"state must come from init_state or prefill, not be a {type(state).__name__}"
            )

    def select(self, state: ThRetNetState, rows: Tensor) -> ThRetNetState:
        self.check_own_state(state)
        check_rows(rows, len(state.clock))
        banks = {
            name: Bank(*(take_rows(part, rows, axis=1) for part in bank))
            for name, bank in state.banks.items()
        }
        clock, eors = take_rows(state.clock, rows), take_rows(state.eors, rows)
        return state._replace(clock=clock, eors=eors, banks=banks)

    @torch.no_grad()
    def generate_rows(self, tokens: Tensor, limit: int) -> tuple[list[list[int]], ThRetNetState]:
        """Greedy `generate` as the grader asks for it: each row's new tokens up to its final EOR,
        and a state that has consumed all but that EOR.
        """
        if limit == 0:
            return [[] for _ in tokens], self.prefill(tokens)[1]
        rows, state = self.generate(tokens, limit, return_state=True)
        last, length = rows[:, -1:], tokens.shape[1]
        eors = (rows == self.config.eor).cumsum(1)[:, length - 1 : -1]  # before each new token
        new = zip(rows[:, length:], eors <= MAX_CONSUMED_EORS, strict=True)
        if (live := ~self.ends(last, state)).any():
            _, state = self.step_live(last, state, live)
        return [row[kept].tolist() for row, kept in new], state

    def ends(self, chosen: Tensor, state: ThRetNetState) -> Tensor:
        """[B]: whether the token [B,1] is its row's final EOR."""
        return (chosen[:, 0] == self.config.eor) & (state.eors == MAX_CONSUMED_EORS)

    def advance(
        self,
        tokens: Tensor,
        regions: Tensor,
        state: ThRetNetState,
        form: str,
        order: Sequence[Cell],
    ) -> tuple[Tensor, ThRetNetState]:
        """Consume checked tokens [B,T], running the cells in `order`."""
        with torch.autocast(tokens.device.type, enabled=False):
            logits, written = self.run(tokens, regions, state, form, order)
        consumed = regions != NO_REGION
        eors = state.eors + (consumed & (tokens == self.config.eor)).sum(1)
        remaining = tuple(max(left - tokens.shape[1], 0) for left in state.remaining)
        banks = {**state.banks, **written}
        return logits, ThRetNetState(state.clock + consumed.sum(1), eors, banks, remaining)

    def run(
        self,
        tokens: Tensor,
        regions: Tensor,
        state: ThRetNetState,
        form: str,
        order: Sequence[Cell],
    ) -> tuple[Tensor, Banks]:
        """The logits, and the banks that were written."""
        positions = self.rows.positions(regions, state.clock)
        spans, places, streams = {}, {}, {}
        for region in Region:
            columns, valid = self.rows.columns(regions == int(region))
            if columns.numel():
                rows = Packing(valid, 0, tuple(valid.sum(1).tolist())) if state.remaining else LEVEL
                ids, clock = (rows.pack(each.gather(1, columns)) for each in (tokens, positions))
                spans[region] = Span(clock, valid, self.kernels.turn(clock), rows)
                places[region] = columns
                for branch in _BRANCHES_OF[region]:
                    streams[branch] = self.embed(branch, ids, clock)

        memory = [self.layer_banks(state, layer) for layer in range(LAYERS)]
        for region, layer in order:
            for branch in _BRANCHES_OF[region] if region in spans else ():
                streams[branch], memory[layer][branch] = self.layers[layer](
                    branch, form, streams[branch], spans[region], memory[layer]
                )

        logits = self.head.weight.new_zeros(*tokens.shape, self.config.vocab)
        for region, span in spans.items():
            branch = self.decoded_branch(region)
            scores = span.rows.unpack(self.decode(branch, streams[branch]))
            scores = torch.where(span.valid[..., None], scores, 0)
            logits.scatter_add_(1, places[region][..., None].expand_as(scores), scores)
        return logits, {branch: stacked([banks[branch] for banks in memory]) for branch in streams}

    def layer_banks(self, state: ThRetNetState, layer: int) -> dict[str, Bank]:
        return {name: Bank(b.state[layer], b.count[layer]) for name, b in state.banks.items()}

    def decoded_branch(self, region: Region) -> str:
        return DECODED_BRANCH[region]

    def shock(self, site: Group, branch: str, x: Tensor) -> Tensor:
        shock = site[BRANCHES[branch].phase]
        return self.kernels.shock(x, shock.offset, shock.scale)

    def embed(self, branch: str, tokens: Tensor, positions: Tensor) -> Tensor:
        e = F.embedding(tokens, self.embedding.weight)
        return e + self.class_vector(branch, self.shock(self.vocab_in, branch, e), positions)

    def class_vector(self, branch: str, x: Tensor, positions: Tensor) -> Tensor:
        phase = BRANCHES[branch].phase
        vector, _ = self.kernels.class_phase(
            x, positions, self.classifier.weight, self.class_table[phase], PHASE_DIRECTIONS[phase]
        )
        return vector.to(x.dtype)

    def decode(self, branch: str, x: Tensor) -> Tensor:
        normed = self.kernels.layer_norm(x, self.final_norm.weight, self.final_norm.bias)
        return self.kernels.linear(self.shock(self.vocab_out, branch, normed), self.head.weight)


_BRANCHES_OF = {
    region: [name for name, branch in BRANCHES.items() if branch.region == region]
    for region in Region
}


def stacked(layers: Sequence[Bank]) -> Bank:
    return Bank(*(torch.stack(part) for part in zip(*layers, strict=True)))
