"""`kda.scan`, chunk by chunk."""

import torch
from torch import Tensor

from seqconform.impls.reference.gdn.arguments import Results
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prizma.precision import in_full_precision
from seqconform.impls.reference.prizma.scan import survival

_CHUNK = 16  # a chunk holds a decay for each channel and each pair of its tokens


@in_full_precision
def _scan_chunk(
    q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor, state: Tensor, /
) -> Results:
    """q, k, decay [B,G,C,K]   v [B,G,C,V]   beta [B,G,C,1]   state [B,G,K,V]"""
    left = survival(decay.mT)[..., 1:, :]
    entered = left[..., 0].mT  # [B,G,C,K]: what token t leaves of the memory that entered
    keys = left[..., 1:] * k.mT[..., None, :]  # [B,G,K,C,C]: what token t leaves of key s
    query_overlaps, key_overlaps = ((x.mT[..., None] * keys).sum(2) for x in (q, k))
    # Each update is linear in those before it. The solver looks only below the diagonal.
    updates = torch.linalg.solve_triangular(
        beta * key_overlaps, beta * (v - (k * entered) @ state), upper=False, unitriangular=True
    )
    reads = (q * entered) @ state + query_overlaps @ updates
    return reads, entered[..., -1, :, None] * state + keys[..., -1, :] @ updates


def scan(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor
) -> Results:
    """The reads have v's dtype. A 16-bit memory is widened, and stays so."""
    _, length, heads, key_width = q.shape
    if length == 0:
        return v.clone(), widened(state).clone()
    q, k = (widened(x).repeat_interleave(v.shape[2] // heads, 2) for x in (q, k))
    per_token = (q * key_width**-0.5, k, v, widened(log_decay).exp(), beta[..., None])
    reads = []
    for chunk in zip(*(x.transpose(1, 2).split(_CHUNK, 2) for x in per_token), strict=True):
        read, state = _scan_chunk(*chunk, state)  # type: ignore[call-arg]
        reads.append(read.transpose(1, 2))
    return torch.cat(reads, 1).to(v.dtype), state
