"""Faults in selecting a batch's rows and in padding them."""

from typing import Any

from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.thretnet.shared import Advanced
from evidence.mutants.tools import mutate
from seqconform.impls.reference.thretnet import Kernels, ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.banks import MAX_CONSUMED_EORS


@entry("thretnet.model.batch")
def padding_written_to_banks() -> Operations:
    """A short region's padding is written to its bank."""
    return mutate(
        Kernels,
        parallel_bank=lambda self, k, v, valid: RIGHT.parallel_bank(
            k, v, valid=valid | valid[:, :1]
        ),
    )


@entry("thretnet.serving.padded", slow=True)
def pads_that_hold_the_eor_id_end_a_region() -> Operations:
    """`extend_padded` counts EORs for the next call without the mask, so EOR pads count too."""

    def extend_padded(self: ThRetNetLM, tokens: Tensor, mask: Tensor, state: Any) -> Advanced:
        logits, after = ThRetNetLM.extend_padded(self, tokens, mask, state)
        eors = state.eors + (tokens == self.config.eor).sum(1)
        return logits, after._replace(eors=eors.clamp(max=MAX_CONSUMED_EORS))

    return mutate(ThRetNetLM, extend_padded=extend_padded)


@entry("thretnet.serving.padded", slow=True)
def select_shares_the_longest_clock() -> Operations:
    """`select` gives every row the latest clock, which is wrong for rows of unequal length."""

    def select(model: ThRetNetLM, state: ThRetNetState, rows: Tensor) -> ThRetNetState:
        after = ThRetNetLM.select(model, state, rows)
        return after._replace(clock=after.clock.max().repeat(len(rows)))

    return mutate(ThRetNetLM, select=select)


@entry("thretnet.serving.padded")
def pads_counted_as_eors() -> Operations:
    """The state's count of EORs ignores the mask, so padding with the EOR id ends a region."""

    def extend_padded(model: ThRetNetLM, tokens: Tensor, mask: Tensor, state: Any) -> Advanced:
        logits, after = ThRetNetLM.extend_padded(model, tokens, mask, state)
        eors = after.eors + ((tokens == model.config.eor) & ~mask).sum(1)
        return logits, after._replace(eors=eors.clamp(max=MAX_CONSUMED_EORS))

    return mutate(ThRetNetLM, extend_padded=extend_padded)
