"""Faults that need a server's order of calls: many requests, shared prefixes, long decodes."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.shared import Advanced, with_parts
from evidence.mutants.tools import mutate
from seqconform.impls.packing import furthest
from seqconform.impls.reference.prizma import BlockState, PrizmaLM, PrizmaState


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


@entry("prizma.serving.requests")
def piece_after_wrapped_ring() -> Operations:
    """Once steps have wrapped the window's ring, a piece of several tokens loses its older part.

    https://github.com/ollama/ollama/pull/15591
    """
    # By a state's first keys: the steps that have overwritten a place since the ring was in order.
    turns: Any = WeakIdKeyDictionary()

    def newest(block: BlockState, count: int) -> BlockState:
        rows = {name: getattr(block, name)[:, :, -count:] for name in ("keys", "values")}
        return block._replace(**rows)

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        window, turned = model.config.window, turns.get(state.blocks[0].keys, 0)
        if tokens.shape[1] == 1:
            logits, after = PrizmaLM.extend(model, tokens, state)
            turns[after.blocks[0].keys] = turned + (furthest(state.position) >= window)
            return logits, after
        if cursor := turned % window:
            state = state._replace(blocks=tuple(newest(block, cursor) for block in state.blocks))
        return PrizmaLM.extend(model, tokens, state)

    return mutate(PrizmaLM, extend=extend)


def _parts(state: PrizmaState, name: str) -> list[Tensor]:
    return [getattr(block, name).detach() for block in state.blocks]


@entry("prizma.serving.prefixes", slow=True)
def prefix_hit_takes_whole_prompts_memory() -> Operations:
    """A prompt that shares 256 tokens with an earlier one resumes from that one's final memory."""
    block = 256

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if state.position or tokens.shape[1] <= block:
            return PrizmaLM.extend(model, tokens, state)
        cache = vars(model).setdefault("prefixes", {})
        key = tuple(map(tuple, tokens[:, :block].tolist()))
        if key not in cache:
            logits, after = PrizmaLM.extend(model, tokens, state)
            cache[key] = _parts(after, "memory")
            return logits, after
        shared, state = PrizmaLM.extend(model, tokens[:, :block], state)
        resumed = with_parts(state, "memory", cache[key])
        own, after = PrizmaLM.extend(model, tokens[:, block:], resumed)
        return torch.cat([shared, own], 1), after

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.serving.requests")
def recycled_slot_keeps_memory() -> Operations:
    """Requests take turns in 32 slots, and from the 33rd on a slot's old memory is not cleared."""

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if state.position:
            return PrizmaLM.extend(model, tokens, state)
        slots = vars(model).setdefault("slots", [])
        if len(slots) == 32:
            rows = torch.arange(len(tokens))
            state = with_parts(state, "memory", (old[rows % len(old)] for old in slots.pop(0)))
        logits, after = PrizmaLM.extend(model, tokens, state)
        slots.append(_parts(after, "memory"))
        return logits, after

    return mutate(PrizmaLM, extend=extend)


@entry("prizma.serving.requests")
def one_token_prompt_taken_for_a_step() -> Operations:
    """A prompt of one token skips the reset, and meets the last prompt's convolution history."""

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if state.position:
            return PrizmaLM.extend(model, tokens, state)
        prefilled = vars(model).setdefault("prefilled", {})
        if tokens.shape[1] == 1 and len(tokens) in prefilled:
            state = with_parts(state, "conv_history", prefilled[len(tokens)])
        logits, after = PrizmaLM.extend(model, tokens, state)
        if tokens.shape[1] > 1:
            prefilled[len(tokens)] = _parts(after, "conv_history")
        return logits, after

    return mutate(PrizmaLM, extend=extend)
