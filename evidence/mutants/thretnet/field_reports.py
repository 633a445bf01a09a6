"""Faults that were reported against public implementations, re-created around `reference`."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, wrap
from seqconform.spec.thretnet.geometry import RMS_EPSILON
from seqconform.spec.thretnet.operations import HEAD_NORM


@entry("thretnet.head-norm.sizes")
def head_norm_missing_barrier() -> Operations:
    """About one norm in 450,000 reads its sum of squares before the second warp has added to it.

    https://github.com/warpfront/hipfire/pull/575
    """
    generator = torch.Generator().manual_seed(0)

    def answer(c: Call) -> Tensor:
        out = c.run()
        draws = torch.rand(*out.shape[:-1], 1, generator=generator, dtype=torch.float64)
        early = draws.to(out.device) < 1 / 450_000
        if not early.any():
            return out
        read = c.read.to(out.dtype)
        partial = read[..., :32].square().sum(-1, keepdim=True) / read.shape[-1]
        return torch.where(early, read * torch.rsqrt(partial + RMS_EPSILON), out)

    return wrap(HEAD_NORM, answer)
