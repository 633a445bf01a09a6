"""Faults that are right on toy inputs, and wrong at real sizes or in a server's use."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Scanned, mutate
from seqconform.impls.reference.prizma import (
    BlockState,
    Kernels,
    PrizmaBlock,
    PrizmaLM,
    PrizmaState,
)
from seqconform.impls.reference.prizma.features import Rotation
from seqconform.spec.prizma.config import ROPE_BASE


@entry("prizma.model.gradients", slow=True)
def rope_positions_held_in_float16() -> Operations:
    """Position ids are float16, so past 2,048 neighbouring tokens share a rotation."""

    def rotation(self: PrizmaLM, h: Tensor, start: int) -> Rotation | None:
        if not self.config.rope:
            return None
        width = self.config.d_h
        pairs = torch.arange(0, width, 2, dtype=torch.float64, device=h.device)
        positions = torch.arange(start, start + h.shape[1], device=h.device).half()
        angles = positions.double()[:, None] * ROPE_BASE ** (-pairs / width)
        return angles.cos().to(h.dtype), angles.sin().to(h.dtype)

    return mutate(PrizmaLM, rotation=rotation)


@entry("prizma.model.sizes", slow=True)
def decode_read_covers_256_key_channels() -> Operations:
    """The one-token kernel has 256 lanes, so its read leaves out the rest of a wider key."""

    def scan(self: Kernels, q: Tensor, *others: Any) -> Scanned:
        if q.shape[2] == 1:
            q = q * (torch.arange(q.shape[-1], device=q.device) < 256)
        return Kernels.scan(self, q, *others)

    return mutate(Kernels, scan=scan)


@entry("prizma.model.gradients", slow=True)
def window_visits_one_earlier_tile() -> Operations:
    """Each tile of 128 queries sees itself and the 128 keys before it, however wide the window."""
    tile = 128

    def window_attention(self: Kernels, q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
        past, tiles = k.shape[2] - q.shape[2], []
        if q.shape[2] == 1:
            return Kernels.window_attention(self, q, k, v, window)
        for start in range(0, q.shape[2], tile):
            seen = slice(max(past + start - tile, 0), past + start + tile)
            queries = q[:, :, start : start + tile]
            tiles.append(
                Kernels.window_attention(self, queries, k[:, :, seen], v[:, :, seen], window)
            )
        return torch.cat(tiles, 2)

    return mutate(Kernels, window_attention=window_attention)


@entry("prizma.model.gradients", slow=True)
def conv_bias_repeats_every_1024_channels() -> Operations:
    """The convolution indexes its bias within a block of 1,024 channels, without the offset."""

    def causal_conv(
        self: Kernels, x: Tensor, weight: Tensor, bias: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        lanes = torch.arange(len(bias), device=bias.device) % 1024
        return Kernels.causal_conv(self, x, weight, bias[lanes], history)

    return mutate(Kernels, causal_conv=causal_conv)


@entry("prizma.serving.prefixes", slow=True)
def prefix_hit_resumes_from_the_cached_prompts_end() -> Operations:
    """A prompt that shares 32 or more tokens with the last one resumes from all of its memory."""

    def extend(self: PrizmaLM, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        logits, after = PrizmaLM.extend(self, tokens, state)
        if state.position or torch.is_grad_enabled():
            return logits, after
        key = (len(tokens), [float(each.sum()) for each in self.parameters()])
        old_key, old_tokens, old_state = vars(self).get("last_prompt", (None, None, None))
        if key == old_key:
            common = min(tokens.shape[1] - 1, old_tokens.shape[1])
            shared = int((tokens[:, :common] == old_tokens[:, :common]).all(0).cumprod(0).sum())
            if 32 <= shared < common:
                # The window and the convolution can be cut back to the hit. The memory cannot.
                _, cut = PrizmaLM.extend(self, tokens[:, :shared], state)
                pairs = zip(cut.blocks, old_state.blocks, strict=True)
                blocks = tuple(block._replace(memory=old.memory) for block, old in pairs)
                rest, after = PrizmaLM.extend(self, tokens[:, shared:], cut._replace(blocks=blocks))
                logits = torch.cat([logits[:, :shared], rest], 1)
        vars(self)["last_prompt"] = key, tokens.clone(), after
        return logits, after

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.model.updates", slow=True)
def decode_gate_weights_repacked_by_address() -> Operations:
    """Decoding packs the write gate's weights anew when they move, but not when they change."""

    def write_gate(self: PrizmaBlock, x: Tensor) -> Tensor:
        if x.shape[1] > 1 or torch.is_grad_enabled() or self.config.precision_gate != "input":
            return PrizmaBlock.write_gate(self, x)
        address = self.W_beta.weight.data_ptr()
        if vars(self).get("packed_from") != address:
            packed = [each.clone() for each in self.W_beta.parameters()]
            vars(self).update(packed_from=address, packed=packed)
        return self.capped_gate(F.linear(x, *vars(self)["packed"]))

    return mutate(PrizmaBlock, write_gate=write_gate)


@entry("prizma.serving.requests", slow=True)
def recycled_slot_keeps_its_conv_history() -> Operations:
    """Requests take 48 slots in turn, and reusing a slot does not clear its convolution history."""
    slots = 48

    def extend(self: PrizmaLM, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        self.check_state(state)
        if state.position or torch.is_grad_enabled():
            return PrizmaLM.extend(self, tokens, state)
        pool, first = vars(self).setdefault("pool", {}), vars(self).get("admitted", 0)
        taken = [(first + row) % slots for row in range(len(state.blocks[0].memory))]
        blocks = []
        for layer, block in enumerate(state.blocks):
            rows = zip(taken, block.conv_history, strict=True)
            history = torch.stack([pool.get((layer, slot), empty) for slot, empty in rows])
            blocks.append(block._replace(conv_history=history))
        logits, after = PrizmaLM.extend(self, tokens, state._replace(blocks=tuple(blocks)))
        for layer, block in enumerate(after.blocks):
            pool.update({(layer, slot): block.conv_history[row] for row, slot in enumerate(taken)})
        vars(self)["admitted"] = first + len(taken)
        return logits, after

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.serving.select", slow=True)
def beams_reordered_by_copies_in_place() -> Operations:
    """`select` at the same batch size copies memory row by row, over rows yet to be read."""

    def select(self: PrizmaLM, state: Any, rows: Tensor) -> Any:
        selected = PrizmaLM.select(self, state, rows)
        if not isinstance(state, PrizmaState) or len(rows) != len(state.blocks[0].memory):
            return selected
        held = list(range(len(rows)))
        for target, source in enumerate(rows.tolist()):
            held[target] = held[source]
        pairs = zip(selected.blocks, state.blocks, strict=True)
        return selected._replace(
            blocks=tuple(new._replace(memory=old.memory[held]) for new, old in pairs)
        )

    return mutate(PrizmaLM, select=select)


@entry("prizma.serving.padded", slow=True)
def short_padded_piece_drops_older_conv_history() -> Operations:
    """After a padded piece shorter than the conv history, the rest of that history is zeros."""

    def extend_padded(self: PrizmaLM, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        logits, after = PrizmaLM.extend_padded(self, tokens, mask, state)
        lengths = mask.sum(1)

        def gathered(block: BlockState, rows: Sequence[int]) -> BlockState:
            age = torch.arange(block.conv_history.shape[1], device=mask.device).flip(0)
            inside = age < lengths[list(rows), None]
            return block._replace(conv_history=block.conv_history * inside[..., None])

        def stored(own: PrizmaState, rows: Sequence[int]) -> PrizmaState:
            return own._replace(blocks=tuple(gathered(block, rows) for block in own.blocks))

        if mask.all():
            return logits, after
        if isinstance(after, PrizmaState):
            return logits, stored(after, range(len(mask)))
        cohorts = (each._replace(state=stored(each.state, each.rows)) for each in after.cohorts)
        return logits, type(after)(tuple(cohorts))

    return mutate(PrizmaLM, extend_padded=extend_padded)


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
