"""Chunks whose decays are folded into a product's operands, which then have v's dtype."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.variants.gdn.driver import Scanned, in_chunks
from evidence.variants.gdn.plain import solved

_REACH = 8.0  # e⁸ fits float16, and e⁻⁸ is normal there


def _chunk(
    overlaps: Callable[[Tensor, Tensor, Tensor], Tensor], dtype: torch.dtype, *inputs: Tensor
) -> Scanned:
    """`overlaps(x, k, sums)` gives, at [t,s], x[t] times what is left of k[s] by then."""

    def times(x: Tensor, y: Tensor) -> Tensor:
        return x.to(dtype).float() @ y.to(dtype).float()

    q, k, v, g, beta, state = inputs
    q, sums = q * q.shape[3] ** -0.5, g.cumsum(2)
    inverse = solved((beta * overlaps(k, k, sums)).tril(-1))
    new = times(inverse, beta * v) - times(times(inverse, beta * k * sums.exp()), state)
    out = times(q * sums.exp(), state) + times(overlaps(q, k, sums).tril(), new)
    leaving = k * (sums[:, :, -1:] - sums).exp()
    return out, state * sums[:, :, -1, :, None].exp() + times(leaving.mT, new)


def exact_overlaps(x: Tensor, k: Tensor, sums: Tensor) -> Tensor:
    """With one decay for a head, or one for each channel."""
    if sums.shape[3] == 1:
        return x @ k.mT * (sums - sums.mT).tril().exp()
    later = torch.ones(k.shape[2], k.shape[2], dtype=torch.bool, device=k.device).tril()[..., None]
    fade = torch.where(later, sums[:, :, :, None] - sums[:, :, None], 0).exp()
    return (x[:, :, :, None] * k[:, :, None] * fade).sum(4)


def anchored_chunk(
    anchor_of: Callable[[Tensor], Tensor], dtype: torch.dtype, *inputs: Tensor
) -> Scanned:
    """Each decay is split at an anchor among the running sums, where both halves are in range."""
    # An operand may be a key's channel over e⁸, which float16 could not hold.
    operand_type = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32

    def overlaps(x: Tensor, k: Tensor, sums: Tensor) -> Tensor:
        gaps = sums - anchor_of(sums)
        near, gaps = (gaps.abs() < _REACH).all(3, keepdim=True), gaps.clamp(-_REACH, _REACH)
        later, earlier = (y.to(operand_type).float() for y in (x * gaps.exp(), k * (-gaps).exp()))
        return torch.where(near & near.mT, later @ earlier.mT, exact_overlaps(x, k, sums))

    return _chunk(overlaps, dtype, *inputs)


narrow_chunk = functools.partial(_chunk, exact_overlaps)
first_row_chunk = functools.partial(anchored_chunk, lambda sums: sums[:, :, :1])


@entry()
def narrow_operands() -> Operations:
    """Chunks of 64 that narrow q · exp(g) to read the state, where float16 has only subnormals."""
    return in_chunks(narrow_chunk, 64, stores=True)


@entry()
def anchored_on_the_first_row() -> Operations:
    """Chunks of 16 whose exponents are taken from their first row, which no later token moves."""
    return in_chunks(first_row_chunk, 16, stores=True)
