"""`gdn.scan`, over any implementation of `prizma.delta_scan`.

The memory is the same. Prizma keeps it transposed, and reads before it writes, so a token's read
here is what the next token reads there, given this token's query.
"""

import torch
from torch import Tensor

from seqconform.impls.reference.gdn.arguments import Kernel, Results
from seqconform.impls.reference.layers import widened


def gated_delta_scan(
    delta_scan: Kernel,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    beta: Tensor,
    state: Tensor,
) -> Results:
    """The reads have v's dtype. A 16-bit memory is widened, and stays so."""
    _, length, heads, key_width = q.shape
    if length == 0:
        return v.clone(), widened(state).clone()
    group, scale, later = v.shape[2] // heads, key_width**-0.5, length - 1
    # The last query wraps round to the first token, whose read is dropped. Tensors are split
    # because the gradient of a slice would be filled out with zeros to the whole size.
    queries, last_query = widened(q).split([later, 1], 1)
    q = torch.cat([last_query, queries], 1).mul_(scale)
    q, k = (x.transpose(1, 2).repeat_interleave(group, 1) for x in (q, widened(k)))
    reads, last = delta_scan(
        q, k, v.transpose(1, 2), beta.mT, widened(log_decay).exp().mT, widened(state).mT
    )
    _, reads = reads.transpose(1, 2).split([1, later], 1)
    last_query = (last_query * scale).repeat_interleave(group, 2)  # [B,1,G,K]
    last_read = (last[:, None] * last_query[..., None, :]).sum(-1)  # autocast narrows a matmul
    return torch.cat([reads, last_read.to(v.dtype)], 1), last.mT
