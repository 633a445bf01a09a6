"""Faults that show when a training loop or a server calls the kernels."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, with_gradient, wrap
from seqconform.spec.kda.operations import PACKED_SCAN, SCAN


@entry("kda.scan.strong-decay")
def carry_pruned_by_mean_decay() -> Operations:
    """A whole chunk drops the older memory if the channels' mean has faded, slow ones and all."""

    def chunk(c: Call) -> Scanned:
        out, state = c.run()
        if c.length < 64:
            return out, state
        faded = c.log_decay.sum(1).mean(-1) < -88
        _, own = c.run(state=torch.zeros_like(c.state))
        return out, torch.where(faded[..., None, None], own, state)

    return wrap(SCAN, lambda c: c.in_chunks(64, chunk) if c.length else c.run())


@entry("kda.packed-scan.training")
def fixed_point_key_gradient() -> Operations:
    """Keys' gradients add up in fixed point, which is too coarse for those of a mean loss."""

    def on_the_grid(gradient: Tensor) -> Tensor:
        return ((gradient.double() * 2**24).round() / 2**24).to(gradient.dtype)

    def answer(c: Call) -> Any:
        return c.run(k=with_gradient(c.k, on_the_grid))

    return wrap(PACKED_SCAN, answer)
