"""Retention token by token, with all arithmetic on the arguments in their own dtype.

A 16-bit float rounds the slow decays γ to 1, and stops counting at 256 or 2,048. That would be
another model, so the loops subtract (1 − γ) S, and take powers of γ and counts from tables. That
loss is too small to move S alone, so it joins the token's write first. Going backwards it joins
the read's gradient first, because the two share a view of S.
"""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from seqconform.impls.reference.thretnet.retention import DECAYS
from seqconform.spec.thretnet import geometry

_DECAY = torch.tensor(DECAYS, dtype=torch.float64)[:, None, None]


def _tables(q: Tensor) -> tuple[Tensor, Tensor]:
    """[8,1,T+1]: γⁿ, and the decayed count of n tokens."""
    powers = _DECAY ** torch.arange(q.shape[2] + 1)
    return powers.to(q), ((1 - powers) / (1 - _DECAY)).to(q)


def _decayed_sum(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    leak, sums = (1 - _DECAY).to(q), []
    total = view = q.new_zeros(())
    for t in range(q.shape[2]):
        total = total + (k[:, :, t, :, None] * v[:, :, t, None] - leak * view)
        view = total.view_as(total)
        sums.append(q[:, :, t, None] @ view)
    return torch.cat(sums, 2)


def _parallel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    powers, counts = _tables(q)
    least, most = geometry.SCORE_MASS_RANGE
    reads = []
    for t in range(q.shape[2]):
        query, seen = q[:, :, t, None], slice(t + 1)
        # Scores pass float16's range soon after the mass's cap, so both are in units of `size`.
        size = query.detach().abs().amax(-1, keepdim=True).clamp(min=1)
        weights = powers[..., seen].flip(-1) / counts[..., t + 1, None].sqrt()
        scores = query / size @ k[:, :, seen].mT * weights
        mass = scores.detach().abs().sum(-1, keepdim=True).clamp(least / size, most / size)
        reads.append(scores / mass @ v[:, :, seen])
    return torch.cat(reads, 2)


def _recurrent(q: Tensor, k: Tensor, v: Tensor, state: Tensor, count: Tensor) -> tuple[Tensor, ...]:
    leak, (powers, added) = (1 - _DECAY).to(q), _tables(q)
    counts = (powers * count[..., None, None] + added).split(1, -1)  # each [B,8,1,1]
    state = view = state * (counts[0] > 0)
    reads = []
    for t, after in enumerate(counts[1:]):
        # The state keeps r = γ √(z / z′) of itself. As (1 − r²) / (1 + r), 1 − r does not cancel.
        kept = (1 - leak) * counts[t].sqrt() / after.sqrt()
        lost = (leak + (1 - leak) / after) / (1 + kept)
        state = state + (k[:, :, t, :, None] / after.sqrt() * v[:, :, t, None] - lost * view)
        view = state.view_as(state)
        reads.append(q[:, :, t, None] @ view)
    return torch.cat(reads, 2), state, counts[-1][..., 0, 0].clone()


def _head_norm(read: Tensor) -> Tensor:
    """By lengths, because a square overflows float16 from 256 on."""
    rms = torch.linalg.vector_norm(read * read.shape[-1] ** -0.5, dim=-1, keepdim=True)
    return read / rms.hypot(read.new_tensor(geometry.RMS_EPSILON**0.5))


@entry()
def plain_loops() -> Operations:
    """Retention token by token, with nothing widened: even the bank is in the given dtype."""
    return {
        "thretnet.decayed_sum": _decayed_sum,
        "thretnet.parallel_retention": _parallel,
        "thretnet.recurrent_retention": _recurrent,
        "thretnet.frozen_read": torch.matmul,
        "thretnet.head_norm": _head_norm,
    }
