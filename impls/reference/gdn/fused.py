"""Puts the norm of the queries and keys, or the gates' activations, in front of a scan."""

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.reference.gdn.arguments import Kernel, Results
from seqconform.impls.reference.layers import widened

_LARGEST_LOG_RATE = 700.0  # its exponential is finite in float64, so no gradient is 0 × inf


def _unit_length(x: Tensor) -> Tensor:
    wide = widened(x)
    return wide * torch.rsqrt(wide.square().sum(-1, keepdim=True) + 1e-6)


def normed(scan: Kernel) -> Kernel:
    def call(q: Tensor, k: Tensor, *others: Tensor) -> Results:
        return scan(_unit_length(q), _unit_length(k), *others)

    return call


def gated(scan: Kernel) -> Kernel:
    def call(*arguments: Tensor) -> Results:
        q, k, v, a, b, A_log, dt_bias, *memory = arguments
        # In float32 the rate may overflow and the step underflow, though their product does not.
        rate = A_log.double().clamp(max=_LARGEST_LOG_RATE).exp()
        log_decay = -rate * F.softplus(a.double() + dt_bias)
        beta = widened(b).sigmoid()
        return scan(q, k, v, log_decay.to(beta.dtype), beta, *memory)

    return call
