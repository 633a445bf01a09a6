"""Faults of the generation loops, around a model whose own methods are right."""

import torch
from torch import Tensor

from evidence.variants.lm.generating import Generated, Generating, Prompts
from evidence.variants.lm.hybrid import State
from evidence.variants.lm.listing import listed


@listed("lm.generate.greedy")
class LastPromptTokenTwice(Generating):
    """Generation feeds the prompt's last token again."""

    def prompted(self, prompts: Prompts) -> tuple[Tensor, State]:
        return super().prompted([each + each[-1:] for each in prompts])


@listed("lm.generate.greedy")
class GreedyTakesTheSecondBest(Generating):
    """Its scores are right, but the last token is not the best of them."""

    def generate_greedy(self, prompts: Prompts, new_tokens: int) -> Generated:
        tokens, scores = super().generate_greedy(prompts, new_tokens)
        tokens[:, -1] = scores[:, -1].topk(2).indices[:, 1]
        return tokens, scores


@listed("lm.generate.batch")
class GenerationDropsTheMask(Generating):
    """Shorter prompts are padded with zeros, which count."""

    def prompted(self, prompts: Prompts) -> tuple[Tensor, State]:
        width = max(map(len, prompts))
        return super().prompted([[0] * (width - len(each)) + each for each in prompts])


@listed("lm.generate.beams")
class BeamsKeepTheirSlots(Generating):
    """The state is repeated for the beams, but never reordered."""

    def follow_beams(self, state: State, rows: Tensor) -> State:
        return self.select(state, rows) if len(state.memory) == 1 else state


@listed("lm.generate.chunked-prefill")
class ShortChunkDropped(Generating):
    """A last chunk that is not full is left out."""

    def generate_chunked(self, prompts: Prompts, new_tokens: int, chunk: int) -> Generated:
        full = [each[: len(each) // chunk * chunk] or each for each in prompts]
        return super().generate_chunked(full, new_tokens, chunk)


@listed("lm.generate.second-turn")
class AnswersLastTokenLost(Generating):
    """The next turn does not begin with the token that the cache has yet to consume."""

    def unconsumed(self, answer: Tensor) -> list[int]:
        return []


@listed("lm.generate.assisted")
class RejectsOneTooFew(Generating):
    """The first rejected token stays in the cache."""

    def reject(self, state: State, count: int) -> None:
        if count > 1:
            super().reject(state, count - 1)


@listed("lm.generate.static-cache")
class EmptySlotsAttended(Generating):
    """The static cache begins with a slot that is not masked."""

    def generate_static(self, prompts: Prompts, new_tokens: int) -> Generated:
        return super().generate_static([[0, *each] for each in prompts], new_tokens)


@listed("lm.generate.continuous-batching")
class LastRowLeaves(Generating):
    """Whichever request ends, the batch's last row is dropped."""

    def keep_running(self, state: State, rows: Tensor) -> State:
        return self.select(state, torch.arange(len(rows)))


@listed("lm.generate.chunked-batch")
class ChunksDropTheMask(Generating):
    """Chunked prefill counts the pads."""

    def chunk_mask(self, tokens: Tensor) -> Tensor:
        return torch.ones_like(tokens, dtype=torch.bool)


@listed("lm.generate.assisted-turn")
class AssistedTurnFeedsThePromptAgain(Generating):
    """With drafts, a later turn begins with the turn before it."""

    def generate_assisted_turns(self, prompts: Prompts, new_tokens: int) -> Generated:
        again = [old + new for old, new in zip([[], *prompts], prompts, strict=False)]
        return super().generate_assisted_turns(again, new_tokens)


@listed("lm.generate.static-chunked")
class ChunksOverwriteTheStaticCache(Generating):
    """Each chunk is written at the cache's start, so the last alone is left."""

    def generate_static_chunked(self, prompts: Prompts, new_tokens: int, chunk: int) -> Generated:
        return self.generate_static([each[-chunk:] for each in prompts], new_tokens)


@listed("lm.generate.batch")
class SortUndoneBySorting(Generating):
    """Prompts are sorted by length, and the answers put back by that order and not its inverse."""

    def generate_greedy(self, prompts: Prompts, new_tokens: int) -> Generated:
        order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
        tokens, scores = super().generate_greedy([prompts[row] for row in order], new_tokens)
        return tokens[order], scores[order]


@listed("lm.generate.greedy")
class PadIdMaskedInPrompts(Generating):
    """Generation infers its mask from the pad id, 0, which a prompt may hold too."""

    def prompted(self, prompts: Prompts) -> tuple[Tensor, State]:
        return super().prompted([[*filter(None, each[:-1]), each[-1]] for each in prompts])


@listed("lm.generate.beams")
class SortedBeamsNotReordered(Generating):
    """Beam search takes parents in ascending order, such as 0 0 1, for no change."""

    def follow_beams(self, state: State, rows: Tensor) -> State:
        unchanged = len(rows) == len(state.memory) and bool((rows.diff() >= 0).all())
        return state if unchanged else super().follow_beams(state, rows)
