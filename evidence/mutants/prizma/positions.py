"""Faults in the rotary positions."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate
from seqconform.impls.packing import Start, token_positions
from seqconform.impls.reference.prizma import PrizmaLM
from seqconform.impls.reference.prizma.features import Rotation
from seqconform.spec.prizma.config import ROPE_BASE


def rotary_angles(*, base: float = ROPE_BASE, dtype: torch.dtype = torch.float64) -> Operations:
    """Rotate with another base, or with positions that are held in `dtype`."""

    def rotation(model: PrizmaLM, h: Tensor, start: Start) -> Rotation | None:
        width = model.config.d_h
        positions = token_positions(start, h.shape[1], h.device).to(dtype).double()
        angles = positions[:, None] * base ** (-torch.arange(0, width, 2).double() / width)
        return (angles.cos().to(h.dtype), angles.sin().to(h.dtype)) if model.config.rope else None

    return mutate(PrizmaLM, rotation=rotation)


@entry("prizma.model.output")
def rotary_base_slightly_off() -> Operations:
    """The rotary base is 10,240."""
    return rotary_angles(base=10_240)


@entry("prizma.model.output")
def rotary_table_wraps_at_max_len() -> Operations:
    """Rotations come from a table of `max_len` rows, although that bounds only `learned_pos`."""

    def rotation(model: PrizmaLM, h: Tensor, start: Start) -> Any:
        table = PrizmaLM.rotation(model, h.new_empty(1, model.config.max_len), 0)
        rows = token_positions(start, h.shape[1], h.device) % model.config.max_len
        return table and (table[0][rows], table[1][rows])

    return mutate(PrizmaLM, rotation=rotation)
