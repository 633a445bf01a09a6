"""Packed weights and cached results that outlive a change to the weights."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, with_first_weights
from seqconform.impls.reference.prizma import PrizmaBlock, PrizmaLM
from seqconform.impls.reference.prizma.model import PrizmaState


@entry("prizma.model.updates", "prizma.serving.updates")
def step_keeps_packed_weights() -> Operations:
    """`step` packs the weights at its first call, and never again."""
    return mutate(PrizmaLM, step=with_first_weights(PrizmaLM.step))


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
