"""Faults in the backward pass that need a large input."""

import math
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, with_gradient, wrap
from seqconform.impls.reference.thretnet import Kernels, ThRetNetLM
from seqconform.impls.reference.thretnet.cell import Banks, Layer, Span
from seqconform.spec.thretnet.operations import BUTTERFLY


@entry("thretnet.model.gradient", slow=True)
def class_table_gradient_for_128_rows() -> Operations:
    """The class tables' backward pass covers one block of 128 classes; later ones get none."""

    def class_phase(
        kernels: Kernels, x: Tensor, positions: Tensor, classifier: Tensor, table: Tensor, turn: int
    ) -> tuple[Tensor, Tensor]:
        table = torch.cat([table[:128], table[128:].detach()])
        return Kernels.class_phase(kernels, x, positions, classifier, table, turn)

    return mutate(Kernels, class_phase=class_phase)


@entry("thretnet.butterfly.gradient", slow=True)
def butterfly_gradient_from_4096_tokens() -> Operations:
    """The deltas' gradient has 64 partial sums of 64 tokens, and misses any tokens beyond."""

    def answer(c: Call) -> Tensor:
        if math.prod(c.x.shape[:2]) <= 4096:
            return c.run()
        tokens = c.x.flatten(0, 1)[None]
        counted = c.run(x=tokens[:, :4096])
        missed = c.run(x=tokens[:, 4096:], delta=c.delta.detach())
        return torch.cat([counted, missed], 1).view(c.x.shape)

    return wrap(BUTTERFLY, answer)


@entry("thretnet.model.gradient", slow=True)
def embedding_gradient_counts_repeats_in_a_byte() -> Operations:
    """The embedding's backward pass counts each id in a byte, so 256 repeats wrap round to none."""

    def embed(self: ThRetNetLM, branch: str, tokens: Tensor, positions: Tensor) -> Tensor:
        e = self.embedding.weight[tokens]
        if e.requires_grad:
            ids, order = tokens.flatten().long().sort(stable=True)
            rank = torch.arange(len(ids), device=ids.device) - torch.searchsorted(ids, ids)
            summed = (rank < ids.bincount()[ids] % 256)[order.argsort()].view(tokens.shape)
            e = torch.where(summed[..., None], e, e.detach())
        return e + self.class_vector(branch, self.shock(self.vocab_in, branch, e), positions)

    return mutate(ThRetNetLM, embed=embed)


@entry("thretnet.model.gradient", slow=True)
def recomputed_finalization_forgets_detach() -> Operations:
    """A finalization of over 128 tokens is recomputed in the backward pass, with R attached."""

    def memory(self: Layer, branch: str, form: str, u: Tensor, span: Span, banks: Banks) -> Any:
        vars(self)["recomputed"] = u.shape[1] > 128
        return Layer.memory(self, branch, form, u, span, banks)

    def frozen_state(self: Layer, branch: str, bank: str, banks: Banks) -> Tensor:
        if vars(self)["recomputed"]:
            return banks[bank].state
        return Layer.frozen_state(self, branch, bank, banks)

    return mutate(Layer, memory=memory, frozen_state=frozen_state)


@entry("thretnet.butterfly.gradient", slow=True)
def butterfly_gradient_loses_racing_tile() -> Operations:
    """Above 2,048 tokens, about one tile of 32 in 50 loses its share of the deltas' gradient."""
    generator = torch.Generator().manual_seed(0)

    def butterfly(c: Call) -> Tensor:
        tokens = c.x.shape[0] * c.x.shape[1]
        if tokens <= 2048 or not (torch.is_grad_enabled() and c.delta.requires_grad):
            return c.run()
        tiles = torch.rand(-(-tokens // 32), generator=generator) < 0.02
        lost = tiles.repeat_interleave(32)[:tokens].view(c.x.shape[:2]).to(c.x.device)
        out = c.run()
        if not lost.any():
            return out
        share = with_gradient(c.run(x=c.x.detach()[lost][None])[0], torch.neg)
        return out.index_put((lost,), share - share.detach(), accumulate=True)

    return wrap(BUTTERFLY, butterfly)
