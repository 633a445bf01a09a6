"""The fused and pooled scans and the convolution, written as servers' kernels are."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.variants.gdn.anchored import narrow_operands
from evidence.variants.gdn.driver import Scanned
from evidence.variants.gdn.fused import fused_chunks
from evidence.variants.gdn.plain import chunks, tf32_products, token_loop
from evidence.variants.narrow_products import TF32
from seqconform.spec.gdn.operations import SERVED_SCANS, Traits, traits_of


def _unit(x: Tensor) -> Tensor:
    """Stored in the activations' type, as by a kernel of its own."""
    return (x.float() * (x.float().square().sum(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def _in_pool(scan: Callable[..., Scanned], *inputs: Tensor) -> Scanned:
    """In place. Padding is skipped, and its reads hold what an unwritten buffer may."""
    *tokens, pool, slots, offsets = inputs
    out = torch.full_like(tokens[2], math.nan)
    for slot, (start, end) in zip(slots.tolist(), pairwise(offsets.tolist()), strict=True):
        if slot >= 0 and start < end:
            reads, last = scan(*(x[None, start:end] for x in tokens), pool[slot, None])
            out[start:end], pool[slot] = reads[0], last[0]
    return out, pool


def _call(plain: Operations, traits: Traits, q: Tensor, k: Tensor, v: Tensor, *rest: Tensor) -> Any:
    if traits.norm:
        q, k = _unit(q), _unit(k)
    if traits.gates:
        a, b, a_log, dt_bias, *memory = rest
        x = a.float() + dt_bias
        softplus = torch.where(x > 20, x, (1 + x.clamp(max=20).exp()).log())
        rest = (-a_log.exp() * softplus, b.float().sigmoid(), *memory)
    if traits.pooled:
        return _in_pool(plain["gdn.scan"], q, k, v, *rest)
    return plain["gdn.packed_scan" if traits.packed else "gdn.scan"](q, k, v, *rest)


def _served(plain: Operations) -> Operations:
    return {each.name: functools.partial(_call, plain, traits_of(each)) for each in SERVED_SCANS}


@entry()
def served_chunks() -> Operations:
    """`chunks` behind a norm that stores narrow, a softplus of log(1 + exp), and a pool."""
    return _served(chunks.build())


@entry()
def served_fused_chunks() -> Operations:
    """`served_chunks`, with every factor of a product stored narrow."""
    return _served(fused_chunks.build())


@entry()
def served_narrow_operands() -> Operations:
    """`served_chunks`, with the decays folded into narrow operands."""
    return _served(narrow_operands.build())


@entry(dtypes=TF32)
def served_tf32() -> Operations:
    """`served_chunks`, with TF32 products."""
    return _served(tf32_products.build())


_ONE_TOKEN: dict[str, Any] = {
    each.name: {"T": "N" if traits_of(each).packed else [1]} for each in SERVED_SCANS
}


@entry(SUPPORTS=_ONE_TOKEN)
def decoding_only() -> Operations:
    """Kernels that take one token for each sequence, and raise at anything else."""

    def call(scan: Callable[..., Scanned], q: Tensor, *others: Tensor) -> Scanned:
        if (q.shape[1] != 1) if q.ndim == 4 else (others[-1].diff() != 1).any():
            raise ValueError("each sequence must have one token")
        return scan(q, *others)

    return {name: functools.partial(call, x) for name, x in _served(token_loop.build()).items()}


def unscaled(operations: Operations) -> Operations:
    def call(scan: Callable[..., Scanned], q: Tensor, *others: Tensor) -> Scanned:
        return scan(q.float() * q.shape[-1] ** 0.5, *others)

    return {name: functools.partial(call, scan) for name, scan in operations.items()}


@entry(READINGS={"gdn.scale": "one"})
def reads_scale_one() -> Operations:
    """Its callers scale the queries, so it does not."""
    return unscaled(chunks.build())


def _conv(x: Tensor, weight: Tensor, bias: Tensor, has_bias: int, history: Tensor) -> Scanned:
    """In the activations' type. Without gradients the history is updated in place."""
    seen = torch.cat([history, x.mT], 2)
    sums = F.conv1d(seen, weight[:, None], bias if has_bias else None, groups=len(weight))
    last = seen[..., -history.shape[2] :]
    return F.silu(sums[..., -x.shape[1] :]).mT, last if last.requires_grad else history.copy_(last)


def _packed_conv(x: Tensor, weight: Tensor, bias: Tensor, has_bias: int, *pack: Tensor) -> Scanned:
    histories, offsets = pack
    outs, last = [], []
    weight, bias = weight.float(), bias.float()  # so that their gradients add up in float32
    for (start, end), history in zip(pairwise(offsets.tolist()), histories.float(), strict=True):
        history = history[None].clone()
        if start < end:
            out, history = _conv(x[None, start:end].float(), weight, bias, has_bias, history)
            outs.append(out[0])
        last.append(history)
    return torch.cat(outs).to(x.dtype), torch.cat(last).to(x.dtype)


_CONVS: Operations = {"gdn.conv": _conv, "gdn.packed_conv": _packed_conv}


@entry()
def conv_by_torch() -> Operations:
    """torch's grouped convolution, with a history that is updated in place."""
    return _CONVS


_SHORT_HISTORY: dict[str, Any] = {name: {"S": "W-1", "has_bias": [0]} for name in _CONVS}


@entry(SUPPORTS=_SHORT_HISTORY)
def conv_without_bias() -> Operations:
    """It has no bias and a history of W − 1 inputs, and raises at anything else."""

    def call(conv: Callable[..., Scanned], *inputs: Any) -> Scanned:
        _, weight, _, has_bias, history, *_ = inputs
        if has_bias or history.shape[2] != weight.shape[1] - 1:
            raise ValueError("it takes no bias, and a history of W − 1")
        return conv(*inputs)

    return {name: functools.partial(call, conv) for name, conv in _CONVS.items()}
