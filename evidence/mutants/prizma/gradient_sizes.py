"""Faults in the backward pass that need a large input."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, mutate, with_gradient, wrap
from seqconform.impls.packing import Start
from seqconform.impls.reference.prizma import Kernels, PrizmaBlock
from seqconform.impls.reference.prizma.model import PrizmaLM
from seqconform.spec.prizma.operations import CAUSAL_CONV, DELTA_SCAN, WINDOW_ATTENTION


@entry("prizma.model.gradients", slow=True)
def decay_ratios_overflow_in_backward() -> Operations:
    """Decay ratios are masked after exp, as by the authors: a long chunk gives NaN gradients."""

    def decay(block: PrizmaBlock, x: Tensor) -> Tensor | None:
        if (alpha := PrizmaBlock.decay(block, x)) is None:
            return None
        chunks = alpha.split(block.config.chunk, dim=-1)
        largest_ratio = (
            torch.stack([chunk[..., 1:].log().sum(-1) for chunk in chunks]).min().neg().exp()
        )
        return with_gradient(alpha, lambda gradient: gradient + 0 * largest_ratio.detach())

    return mutate(PrizmaBlock, decay=decay)


@entry("prizma.delta-scan.gradients")
def gate_gradient_from_one_value_tile() -> Operations:
    """The gradient of beta comes from the first tile of 128 value channels, without the others."""

    def answer(c: Call) -> Scanned:
        if c.v.shape[-1] <= 128:
            return c.run()
        first = c.run(v=c.v[..., :128], state=c.state[:, :, :128])
        rest = c.run(v=c.v[..., 128:], state=c.state[:, :, 128:], beta=c.beta.detach())
        return torch.cat([first[0], rest[0]], -1), torch.cat([first[1], rest[1]], 2)

    return wrap(DELTA_SCAN, answer)


@entry("prizma.conv.gradients")
def conv_backward_unrolls_16_taps() -> Operations:
    """The backward pass has accumulators for 16 taps, so the older ones get no gradient."""

    def newest(gradient: Tensor) -> Tensor:
        return gradient * (torch.arange(gradient.shape[-1], 0, -1, device=gradient.device) <= 16)

    return wrap(CAUSAL_CONV, lambda c: c.run(weight=with_gradient(c.weight, newest)))


@entry("prizma.model.gradients", slow=True)
def memory_gradient_ends_at_each_checkpoint() -> Operations:
    """The scan is recomputed in segments of 768 tokens, and no gradient passes between them."""
    segment = 768

    def scan(self: Kernels, *arguments: Any) -> Scanned:
        *per_token, state = arguments
        reads = []
        for start in range(0, per_token[0].shape[2], segment):
            cut: Any = [x if x is None else x[:, :, start : start + segment] for x in per_token]
            cut.append(state.detach() if start else state)
            read, state = Kernels.scan(self, *cut)
            reads.append(read)
        return torch.cat(reads, 2), state

    return mutate(Kernels, scan=scan)


@entry("prizma.model.gradients", slow=True)
def embedding_backward_caps_repeats() -> Operations:
    """The embedding's backward pass sums only the first 256 occurrences of an id in a batch."""

    def embed(self: PrizmaLM, tokens: Tensor, start: Start) -> Tensor:
        h = PrizmaLM.embed(self, tokens, start)
        if tokens.numel() <= 256 or not h.requires_grad:
            return h
        ids, order = tokens.flatten().sort(stable=True)
        rank = torch.arange(len(ids), device=ids.device) - torch.searchsorted(ids, ids)
        lost = (rank >= 256)[order.argsort()].view_as(tokens)
        looked_up = self.tok(tokens)
        return h + (looked_up.detach() - looked_up) * lost[..., None]

    return mutate(PrizmaLM, embed=embed)


@entry("prizma.delta-scan.gradients", slow=True)
def recomputed_segments_cut_state_gradient() -> Operations:
    """Past 1,536 tokens the backward pass works in segments, and passes no gradient between."""

    def segment(c: Call) -> Scanned:
        out, state = c.run()
        return out, state.detach()

    def scan(c: Call) -> Scanned:
        last = (c.length - 1) // 1536 * 1536
        if not last:
            return c.run()
        early, state = c.cut(0, last).in_chunks(1536, segment)
        late, state = c.cut(last, c.length).run(state=state)
        return torch.cat([early, late], dim=2), state

    return wrap(DELTA_SCAN, scan)


@entry("prizma.window.gradients", slow=True)
def window_key_gradient_lacks_far_tiles() -> Operations:
    """The backward pass visits 512 queries per key, so a wider window loses key gradient."""

    def attend(c: Call) -> Tensor:
        if min(c.window, c.length) <= 512 or not c.k.requires_grad:
            return c.run()
        out = c.run(k=c.k.detach())
        time = torch.arange(c.length, device=c.q.device)
        age = time[:, None] - time
        q, k, v = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (c.q, c.k, c.v))
        scores = q.detach() @ k.mT * q.shape[-1] ** -0.5
        scores = with_gradient(scores, lambda gradient: gradient * (age < 512))
        near = scores.masked_fill((age < 0) | (age >= c.window), -torch.inf).softmax(-1)
        read = (near @ v.detach()).to(out.dtype)
        return out + (read - read.detach())

    return wrap(WINDOW_ATTENTION, attend)
