"""Faults in the backward pass that need a large input."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, with_gradient, wrap
from seqconform.impls.reference.layers import rms_norm
from seqconform.impls.reference.prisme.backbone import Backbone
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.spec.prisme.operations import BANK, EDIT


@entry("prisme.model.gradient", slow=True)
def head_backward_drops_last_vocabulary_chunk() -> Operations:
    """Past 32,768 ids the head's backward pass runs in chunks, and skips a partial last one."""

    def whole_chunks(gradient: Tensor) -> Tensor:
        vocab = gradient.shape[-1]
        covered = vocab if vocab <= 32_768 else vocab - vocab % 32_768
        return gradient * (torch.arange(vocab, device=gradient.device) < covered)

    return mutate(
        Backbone, head=lambda self, h: with_gradient(Backbone.head(self, h), whole_chunks)
    )


@entry("prisme.editor.gradient")
def bank_gradient_for_2048_rows() -> Operations:
    """The backward pass has room for 2,048 rows of the bank, so later keys get no gradient."""

    def first_rows(gradient: Tensor) -> Tensor:
        return gradient * (torch.arange(gradient.shape[1], device=gradient.device) < 2048)[:, None]

    def answer(c: Call) -> Tensor:
        return c.run(keys=with_gradient(c.keys, first_rows))

    return wrap(EDIT, answer)


@entry("prisme.model.gradient", slow=True)
def bank_norm_gain_gradient_keeps_the_last_block() -> Operations:
    """Blocks of 512 tokens each store the gradient of the bank's norm gain, and do not add it."""

    def project(self: Bank, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        *earlier, last = rms_norm(hidden, self.norm.eps).flatten(0, 1).split(512)
        gain = self.norm.weight
        blocks = [*(block * gain.detach() for block in earlier), last * gain]
        normed = torch.cat(blocks).view(hidden.shape)
        return self.k_proj(normed), self.v_proj(normed), self.z_proj(normed)

    return mutate(Bank, project=project)


@entry("prisme.bank.gradient")
def slot_gradient_loses_atomic_adds() -> Operations:
    """Over 1,024 positions the slot table's gradient races, and 1 block of 64 in 200 is lost."""
    generator = torch.Generator().manual_seed(0)

    def answer(c: Call) -> tuple[Tensor, ...]:
        keys, values, summary, slots = c.run()
        count = slots.shape[0] * slots.shape[1]
        if count <= 1024 or not slots.requires_grad:
            return keys, values, summary, slots
        blocks = torch.rand(-(-count // 64), generator=generator) < 1 / 200
        lost = blocks.repeat_interleave(64)[:count].view(*slots.shape[:2], 1, 1).to(slots.device)
        without_table = c.weights["bank.slot_embed.weight"].detach() + summary[..., None, :]
        return keys, values, summary, torch.where(lost, without_table, slots)

    return wrap(BANK, answer)


@entry("prisme.model.gradient", slow=True)
def head_backward_skips_last_vocab_block() -> Operations:
    """Above 8,192 ids, the stream gets no gradient from the last partial block of 8,192."""

    def head(self: Backbone, h: Tensor) -> Tensor:
        table = self.embed_tokens.weight
        whole = len(table) // 8192 * 8192
        if whole in (0, len(table)):
            return Backbone.head(self, h)
        x = self.norm(h)
        return torch.cat((F.linear(x, table[:whole]), F.linear(x.detach(), table[whole:])), -1)

    return mutate(Backbone, head=head)
