"""Steps one `generate` by native calls that are checked and bound once."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from seqconform.impls.compiled.thretnet.cells import Branches
from seqconform.impls.generation import Decoder
from seqconform.impls.reference.thretnet import ThRetNetState
from seqconform.impls.reference.thretnet.rows import NO_REGION

if TYPE_CHECKING:
    from seqconform.impls.compiled.thretnet.model import CompiledThRetNetLM


class NativeDecoder(Decoder):
    """It binds again when a row ends or changes its region. An EOR takes the model's own step."""

    model: "CompiledThRetNetLM"
    state: ThRetNetState

    def __init__(self, model: "CompiledThRetNetLM", state: ThRetNetState) -> None:
        super().__init__(model, state)
        self._eor, self._table = [model.config.eor], model.embedding.weight
        self._bound: Branches | None = None
        self._live: list[bool] = []  # the rows that it is bound for

    def ends(self, tokens: Tensor) -> list[bool]:
        ids = tokens.tolist()
        return super().ends(tokens) if self._eor in ids else [False] * len(ids)

    def step(self, tokens: Tensor, live: list[bool]) -> Tensor:
        if (True, self._eor) in zip(live, tokens.tolist(), strict=True):
            self._bound, self._live = None, []
        elif live != self._live:
            self._bind(tokens, live)
        if self._bound is None:
            return super().step(tokens, live)
        torch.index_select(self._table, 0, tokens.view(-1), out=self._embedded)
        self._bound.run()
        self.state.clock.add_(self._ticks)
        return self._logits

    def _bind(self, tokens: Tensor, live: list[bool]) -> None:
        state, self._live, self._ticks = self.state, live, tokens.new_tensor(live)
        regions = state.eors.masked_fill(self._ticks == 0, NO_REGION)[:, None]
        clock = state.clock.to(torch.int64, copy=True)
        self._bound = self.model.bind_branches(
            tokens, regions, clock[:, None], state, "recurrent", repeats=True
        )
        if self._bound is not None:
            self.state = state._replace(clock=clock, banks=self._bound.banks)
            self._embedded, self._logits = self._bound.embedded[:, 0], self._bound.logits[:, 0]
