"""Prizma-Seq faults that were written without sight of the checks."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Function, Scanned, mutate, wrap, wrap_when
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prizma import BlockState, PrizmaBlock, PrizmaLM, PrizmaState
from seqconform.spec.prizma.operations import (
    CAUSAL_CONV,
    DELTA_SCAN,
    MODEL,
    PRODUCT_SCAN,
    WINDOW_ATTENTION,
)


@entry("prizma.product-scan.output")
def sub_steps_see_only_their_predecessor() -> Operations:
    """A sub-step's prediction is corrected for the write just before it, not for earlier ones."""

    def scan(c: Call) -> Scanned:
        q, k, v, beta, alpha, state = map(widened, c.arguments.values())
        reads = []
        for t in range(c.length):
            reads.append((state @ q[:, :, t, :, None])[..., 0])
            state, keys = alpha[:, :, t, None, None] * state, k[:, :, t]
            errors = (v[:, :, t] - keys @ state.mT).unbind(2)
            overlaps = (keys[:, :, 1:] * keys[:, :, :-1]).sum(-1, keepdim=True)
            updates = list[Tensor]()
            for n, error in enumerate(errors):
                explained = overlaps[:, :, n - 1] * updates[-1] if n else 0
                updates.append(beta[:, :, t, n, None] * (error - explained))
            state = state + torch.stack(updates, 3) @ keys
        return torch.stack(reads, 2).to(c.v.dtype), state.to(c.state.dtype)

    return wrap_when(PRODUCT_SCAN, lambda c: c.k.shape[3] > 2, scan)


@entry("prizma.delta-scan.output")
def key_tiles_predict_alone() -> Operations:
    """Keys wider than 128 are cut into tiles, whose parts of the prediction are never summed."""

    def scan(c: Call) -> Scanned:
        tiles = zip(*(x.split(128, -1) for x in (c.q, c.k, c.state)), strict=True)
        outs, states = zip(*(c.run(q=q, k=k, state=s) for q, k, s in tiles), strict=True)
        return torch.stack(outs).sum(0), torch.cat(states, -1)

    return wrap_when(DELTA_SCAN, lambda c: c.k.shape[-1] > 128, scan)


@entry("prizma.window.gradients", slow=True)
def window_backward_visits_two_query_tiles() -> Operations:
    """A tile of 128 keys gets gradients only from the queries of that tile and the next."""
    tile = 128

    def attend(c: Call) -> Tensor:
        outs = []
        for start in range(0, c.length, tile):
            first = max(start - c.window + 1, 0)
            part, unvisited = c.cut(first, start + tile), max(start - tile - first, 0)
            k, v = (
                torch.cat([x[:, :, :unvisited].detach(), x[:, :, unvisited:]], 2)
                for x in (part.k, part.v)
            )
            outs.append(part.run(k=k, v=v)[:, :, start - first :])
        return torch.cat(outs, 2)

    def taken(c: Call) -> bool:
        return torch.is_grad_enabled() and c.window > tile and c.length > 2 * tile

    return wrap_when(WINDOW_ATTENTION, taken, attend)


@entry("prizma.conv.training")
def conv_saves_its_sums_in_a_workspace() -> Operations:
    """The sums that SiLU's backward needs are overwritten by the next forward of that shape."""
    workspace: dict[tuple[Any, ...], Tensor] = {}

    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, total: Tensor) -> Tensor:
            ctx.key = (total.shape, total.dtype, total.device)
            workspace[ctx.key] = total.detach().clone()
            return F.silu(total)

        @staticmethod
        def backward(ctx: Any, gradient: Tensor) -> Tensor:
            total = workspace[ctx.key]
            gate = total.sigmoid()
            return gradient * gate * (1 + total * (1 - gate))

    def conv(c: Call) -> Scanned:
        inputs = torch.cat([c.history, c.x], 1)
        windows = widened(inputs).unfold(1, c.weight.shape[2], 1)
        total = (windows * widened(c.weight)[:, 0]).sum(-1) + widened(c.bias)
        silu: Function = Silu.apply
        return silu(total).to(c.x.dtype), inputs[:, c.length :].clone()

    return wrap_when(CAUSAL_CONV, lambda c: torch.is_grad_enabled() and c.x.requires_grad, conv)


@entry("prizma.model.step")
def step_gates_on_the_convolved_input() -> Operations:
    """A step fuses the output gate with the other projections, so it sees the convolved input."""

    def forward(self: Any, h: Tensor, state: BlockState, rotation: Any, rows: Any) -> Any:
        if h.shape[1] > 1 or rows.padded:
            return PrizmaBlock.forward(self, h, state, rotation, rows)
        x, history = self.convolve(rows.unpack(self.norm1(h)), state.conv_history, rows)
        mixed, memory, keys, values = self.mix(x, state, rotation, rows)
        h = h + self.W_o(self.gate_output(mixed, rows.pack(x)))
        return h + self.mlp(self.norm2(h)), BlockState(memory, keys, values, history)

    return mutate(PrizmaBlock, forward=forward)


@entry("prizma.model.gradients", slow=True)
def embedding_backward_keeps_ids_in_int16() -> Operations:
    """The ids are saved as int16, so those from 32,768 on send their gradient to other rows."""

    def embed(self: Any, tokens: Tensor, start: Any) -> Tensor:
        h = PrizmaLM.embed(self, tokens, start)
        if not h.requires_grad or self.config.vocab <= 2**15:
            return h
        moved = self.tok(tokens.short().long() % self.config.vocab) - self.tok(tokens)
        return h + (moved - moved.detach())

    return mutate(PrizmaLM, embed=embed)


@entry("prizma.model.sizes", slow=True)
def sliced_prefill_counts_its_last_slice() -> Operations:
    """A call of over 2,048 tokens runs in slices, and moves the position by the last one only."""

    def advance(self: Any, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        start = state.position
        if tokens.shape[1] <= 2048 or state.remaining or not isinstance(start, int):
            return PrizmaLM.advance(self, tokens, state)
        logits = []
        for some in tokens.split(2048, 1):
            scores, state = PrizmaLM.advance(self, some, state)
            logits.append(scores)
        return torch.cat(logits, 1), state._replace(position=start + logits[-1].shape[1])

    return mutate(PrizmaLM, advance=advance)


@entry("prizma.model.training")
def taps_packed_in_evaluation_are_trained_on() -> Operations:
    """Taps that were packed without gradients serve the next training pass, and get none."""

    def convolve(self: Any, x: Tensor, history: Tensor, rows: Any) -> tuple[Tensor, Tensor]:
        if self.conv is None or rows.padded or self.conv.weight.is_inference():
            return PrizmaBlock.convolve(self, x, history, rows)
        taps = self.conv.weight
        key = (taps.data_ptr(), taps._version)
        if not torch.is_grad_enabled():
            vars(self)["packed_taps"] = key, taps.detach()
        packed_key, packed = vars(self).get("packed_taps", (None, None))
        taps = packed if packed_key == key else taps
        return self.kernels.causal_conv(x, taps, self.conv.bias, history)

    return mutate(PrizmaBlock, convolve=convolve)


@dataclass
class _Request:
    state: PrizmaState
    slot: tuple[int, int]  # the batch size, and a place in that size's ring


class _Served:
    """A model whose requests keep their memories in a ring of 64 slots for each batch size."""

    def __init__(self, model: PrizmaLM) -> None:
        self.model = model
        self.memories: dict[tuple[int, int], list[Tensor]] = {}
        self.turns = defaultdict[int, Any](lambda: itertools.cycle(range(64)))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model.forward(tokens)

    def trainable(self) -> Any:
        return self.model.trainable()

    def init_state(self, batch: int) -> _Request:
        state = self.model.init_state(batch)
        return self._stored(_Request(state, (batch, next(self.turns[batch]))), state)

    def step(self, tokens: Tensor, request: _Request) -> tuple[Tensor, _Request]:
        logits, state = self.model.step(tokens, self._loaded(request))
        return logits, self._stored(request, state)

    def extend(self, tokens: Tensor, request: _Request) -> tuple[Tensor, _Request]:
        logits, state = self.model.extend(tokens, self._loaded(request))
        return logits, self._stored(request, state)

    def extend_padded(
        self, tokens: Tensor, mask: Tensor, request: _Request
    ) -> tuple[Tensor, _Request]:
        logits, state = self.model.extend_padded(tokens, mask, self._loaded(request))
        return logits, self._stored(request, state)

    def select(self, request: _Request, rows: Tensor) -> _Request:
        state = self.model.select(self._loaded(request), rows)
        if len(rows) != request.slot[0]:
            request.slot = len(rows), next(self.turns[len(rows)])
        return self._stored(request, state)

    def _loaded(self, request: _Request) -> PrizmaState:
        pairs = zip(request.state.blocks, self.memories[request.slot], strict=True)
        return request.state._replace(blocks=tuple(b._replace(memory=m) for b, m in pairs))

    def _stored(self, request: _Request, state: PrizmaState) -> _Request:
        request.state = state
        self.memories[request.slot] = [block.memory for block in state.blocks]
        return request


@entry("prizma.serving.requests", slow=True)
def memory_slots_are_dealt_round_robin() -> Operations:
    """A request that outlives the next 64 of its batch size loses its memory's slot to one."""
    return wrap(MODEL, lambda c: _Served(c.run()))
