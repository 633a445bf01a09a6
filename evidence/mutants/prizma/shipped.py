"""Faults that are right on toy inputs, and show only at real sizes or in real use."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, mutate, with_gradient, wrap
from seqconform.impls.cohorts import Cohort, UnevenState
from seqconform.impls.reference.prizma.block import BlockState, PrizmaBlock
from seqconform.impls.reference.prizma.features import Rotation
from seqconform.impls.reference.prizma.kernels import Kernels
from seqconform.impls.reference.prizma.model import PrizmaLM, PrizmaState
from seqconform.spec.prizma.config import PrizmaConfig
from seqconform.spec.prizma.operations import DELTA_SCAN, FEATURE_MAP, WINDOW_ATTENTION


@entry("prizma.model.sizes", slow=True)
def rotary_kernel_covers_128_channels() -> Operations:
    """The rotary kernel has 64 lanes, so in heads wider than 128 the rest are not turned."""

    def rotation(self: PrizmaLM, h: Tensor, start: int) -> Rotation | None:
        if (turn := PrizmaLM.rotation(self, h, start)) is None:
            return None
        cos, sin = turn
        covered = torch.arange(cos.shape[-1], device=h.device) < 64
        return cos.where(covered, 1.0), sin.where(covered, 0.0)

    return mutate(PrizmaLM, rotation=rotation)


@entry("prizma.model.sizes", slow=True)
def stepped_mlp_split_drops_remainder() -> Operations:
    """In steps, an MLP wider than 4,096 is summed in slabs of 1,024 and loses a partial slab."""

    def whole_slabs(_module: Any, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        width = x.shape[-1]
        if x.shape[1] > 1 or width <= 4096:
            return x
        return F.pad(x[..., : width - width % 1024], (0, width % 1024))

    def __init__(self: PrizmaBlock, config: PrizmaConfig, kernels: Kernels) -> None:
        PrizmaBlock.__init__(self, config, kernels)
        self.mlp.wo.register_forward_pre_hook(whole_slabs)

    return mutate(PrizmaBlock, __init__=__init__)


@entry("prizma.model.sizes", slow=True)
def second_microbatch_reads_first_conv_history() -> Operations:
    """A step of more than 96 rows runs in microbatches, which all read the first one's history."""

    def convolve(self: PrizmaBlock, x: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        if x.shape[1] == 1 and len(x) > 96:
            history = history[torch.arange(len(x), device=x.device) % 96]
        return PrizmaBlock.convolve(self, x, history)

    return mutate(PrizmaBlock, convolve=convolve)


@entry("prizma.model.sizes", slow=True)
def window_cache_evicts_whole_pages() -> Operations:
    """A full window above 256 is paged, and a page of 32 keys is freed once its first expires."""

    def still_in_reach(self: PrizmaBlock, rows: Tensor) -> Tensor:
        expired = rows.shape[2] - self.config.window + 1
        if self.config.window <= 256 or expired <= 0:
            return PrizmaBlock.still_in_reach(self, rows)
        return rows[:, :, expired + -expired % 32 :].clone()

    return mutate(PrizmaBlock, still_in_reach=still_in_reach)


@entry("prizma.model.gradients", slow=True)
def embedding_backward_caps_repeats() -> Operations:
    """The embedding's backward pass sums only the first 256 occurrences of an id in a batch."""

    def embed(self: PrizmaLM, tokens: Tensor, start: int) -> Tensor:
        h = PrizmaLM.embed(self, tokens, start)
        if tokens.numel() <= 256 or not h.requires_grad:
            return h
        ids, order = tokens.flatten().sort(stable=True)
        rank = torch.arange(len(ids), device=ids.device) - torch.searchsorted(ids, ids)
        lost = (rank >= 256)[order.argsort()].view_as(tokens)
        looked_up = self.tok(tokens)
        return h + (looked_up.detach() - looked_up) * lost[..., None]

    return mutate(PrizmaLM, embed=embed)


@entry("prizma.serving.updates", slow=True)
def prefix_checkpoint_outlives_weights() -> Operations:
    """The state after a prompt's first 48 tokens is reused, even once the weights have changed."""
    size = 48

    def extend(self: PrizmaLM, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        self.check_state(state)
        if state.position or tokens.shape[1] <= size or torch.is_grad_enabled():
            return PrizmaLM.extend(self, tokens, state)
        known = vars(self).setdefault("prefixes", {})
        key = tuple(map(tuple, tokens[:, :size].tolist()))
        if key not in known:
            known[key] = PrizmaLM.extend(self, tokens[:, :size], state)
        first, state = known[key]
        rest, state = PrizmaLM.extend(self, tokens[:, size:], state)
        return torch.cat([first, rest], dim=1), state

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.serving.select")
def reorder_overwrites_earlier_row_tiles() -> Operations:
    """A `select` that keeps the row count moves memories in place, 16 rows at a time."""

    def take_rows(self: PrizmaLM, states: Sequence[PrizmaState], rows: Tensor) -> PrizmaState:
        taken = PrizmaLM.take_rows(self, states, rows)
        if len(states) > 1 or len(rows) != len(states[0].blocks[0].memory):
            return taken
        sources = torch.arange(len(rows))
        for start in range(0, len(rows), 16):
            sources[start : start + 16] = sources[rows[start : start + 16]]
        pairs = zip(taken.blocks, states[0].blocks, strict=True)
        blocks = tuple(new._replace(memory=old.memory[sources]) for new, old in pairs)
        return taken._replace(blocks=blocks)

    return mutate(PrizmaLM, take_rows=take_rows)


@entry("prizma.serving.padded")
def tile_of_pads_clears_conv_history() -> Operations:
    """The last tile of 64 columns stores the conv history: zeros, where it holds only pads."""

    def extend_padded(self: PrizmaLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, state = PrizmaLM.extend_padded(self, tokens, mask, state)
        stored = mask[:, (mask.shape[1] - 1) // 64 * 64 :].any(1)[:, None, None]

        def cleared(own: PrizmaState, kept: Tensor) -> PrizmaState:
            blocks = (BlockState(*block[:3], block.conv_history * kept) for block in own.blocks)
            return own._replace(blocks=tuple(blocks))

        if not isinstance(state, UnevenState):
            return logits, cleared(state, stored)
        after = (Cohort(rows, cleared(own, stored[list(rows)])) for rows, own in state.cohorts)
        return logits, UnevenState(tuple(after))

    return mutate(PrizmaLM, extend_padded=extend_padded)


@entry("prizma.model.output")
def packed_gates_alias_erase_to_decay() -> Operations:
    """With gated, decoupled_gate and a uniform write gate, erasing reads the decay's logits."""

    def erase_gate(self: PrizmaBlock, x: Tensor, beta: Tensor) -> Tensor:
        # The packed projection is one part shorter without W_beta, and the last offset is clamped.
        if self.W_e is None or self.W_alpha is None or self.config.precision_gate != "uniform":
            return PrizmaBlock.erase_gate(self, x, beta)
        return self.capped_gate(self.W_alpha(x))

    return mutate(PrizmaBlock, erase_gate=erase_gate)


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


@entry("prizma.feature-map.sizes")
def lowrank_factors_fit_one_warp() -> Operations:
    """Low-rank factors are fetched by lane shuffle, so at a rank above 32 their indices wrap."""

    def in_lanes(buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: x % 32 if name.endswith("_lr") else x for name, x in buffers.items()}

    return wrap(FEATURE_MAP, lambda c: c.run(buffers=in_lanes(c.buffers)))
