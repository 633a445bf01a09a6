"""Steps one `generate` by a native call whose weights are checked and found once."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from seqconform.impls.compiled.prizma.fused import BoundStep
from seqconform.impls.generation import Decoder
from seqconform.impls.packing import Packing, of_each_row
from seqconform.impls.reference.prizma import PrizmaState

if TYPE_CHECKING:
    from seqconform.impls.compiled.prizma.model import CompiledPrizmaLM


class NativeDecoder(Decoder):
    """Once every window is full, and until a row ends, one bound call writes its state in place."""

    model: "CompiledPrizmaLM"
    state: PrizmaState

    def __init__(
        self, model: "CompiledPrizmaLM", state: PrizmaState, weights: list[Tensor]
    ) -> None:
        super().__init__(model, state)
        config, self._weights, self._table = model.config, weights, model.tok.weight
        self._full = (config.window - 1) * config.use_window  # the keys of a full window
        self._only_looks_up = not (config.rope or config.learned_pos or model.tok.max_norm)
        self._bound: BoundStep | None = None

    def step(self, tokens: Tensor, live: list[bool]) -> Tensor:
        if not all(live):
            return self._step_anew(tokens, live)
        if self._bound is None:
            self._bound = self._bind(tokens)
            if self._bound is None:
                return self._step_anew(tokens, live)
        elif self._only_looks_up:
            torch.index_select(self._table, 0, tokens.view(-1), out=self._embedded)
        else:
            packing = Packing.of(tokens, self.state.position, ())
            h, turn = self.model.first_stream(tokens, self.state, packing)
            for buffer, tensor in zip(self._bound.inputs, (h, *(turn or ())), strict=True):
                buffer.copy_(tensor)
        self._bound.run()
        before = self.state.position
        after = tuple(each + 1 for each in before) if isinstance(before, tuple) else before + 1
        self.state = PrizmaState(self._bound.blocks, after)
        return self._logits

    def _bind(self, tokens: Tensor) -> BoundStep | None:
        state, batch, gain = self.state, len(tokens), self._weights[0]
        if min(state.blocks[0].keys.shape[2], *of_each_row(state.position, batch)) < self._full:
            return None
        packing = Packing.of(tokens, state.position, ())
        h, turn = self.model.first_stream(tokens, state, packing)
        if (h.dtype, h.shape[2:]) != (gain.dtype, gain.shape):
            return None
        bound = self.model.fused().bind_step(self._weights, h, state.blocks, turn, packing)
        self._embedded, self._logits = h.view(batch, -1), bound.logits.view(batch, -1)
        return bound

    def _step_anew(self, tokens: Tensor, live: list[bool]) -> Tensor:
        marked = self.state._replace(remaining=() if all(live) else tuple(map(int, live)))
        stepped = self.model.advance_fused(self._weights, tokens, marked)
        if stepped is None:
            return super().step(tokens, live)
        self.state = stepped[1]._replace(remaining=())
        return stepped[0][:, -1]
