"""The scans and the window by the algorithms of GPU kernels, a tile of tokens at a time."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.variants.narrow_products import SIXTEEN_BITS, TF32, on_tensor_cores
from seqconform.impls.reference.prizma.kernels import Kernels, Scanned

TILE = 64


def _fade(later: Tensor, earlier: Tensor) -> Tensor:
    """[...,C,C]: exp(later_t − earlier_s) where s < t, else 0. Both are log decays [...,C,1]."""
    below = torch.ones(later.shape[-2], later.shape[-2], device=later.device).tril(-1).bool()
    return (later - earlier.mT).masked_fill(~below, -torch.inf).exp()


def _chunk(
    q: Tensor, k: Tensor, v: Tensor, write: Tensor, erase: Tensor, alpha: Tensor, state: Tensor
) -> Scanned:
    """One chunk in the WY form. The gates are [B,H,C,1]."""
    after = alpha.log().cumsum(-2)  # α is at least 0.5, so its logarithm is finite
    before, whole = F.pad(after[..., :-1, :], (0, 0, 1, 0)), after[..., -1:, :]
    overlaps = (erase * k) @ k.mT * _fade(after, after)
    identity = torch.eye(q.shape[2], device=q.device)
    inverse = torch.linalg.solve_triangular(identity + overlaps, identity, upper=False)
    # What each token would write to an empty memory, less what it erases of the incoming one.
    updates = inverse @ (write * v) - (inverse @ (erase * k * after.exp())) @ state.mT
    out = q @ state.mT * before.exp() + (q @ k.mT * _fade(before, after)) @ updates
    return out, state * whole.exp() + (updates * (whole - after).exp()).mT @ k


def _attend(q: Tensor, k: Tensor, v: Tensor, start: int, window: int) -> Tensor:
    """An online softmax in base 2, for the tile of queries that begins at token `start`."""
    scale = math.log2(math.e) / math.sqrt(q.shape[-1])
    time = torch.arange(k.shape[2], device=q.device)
    best, total, out = q.new_tensor(-torch.inf), q.new_zeros(()), q.new_zeros(())
    # The diagonal tile is first: each query sees a key there, so `best` is finite from then on.
    for first in range(start, max(start - window + 1, 0) - TILE, -TILE):
        tile = slice(first, first + TILE)
        age = time[start : start + TILE, None] - time[tile]
        scores = (q @ k[:, :, tile].mT * scale).masked_fill((age < 0) | (age >= window), -torch.inf)
        raised = torch.maximum(best, scores.detach().amax(-1, keepdim=True))
        kept, shares = (best - raised).exp2(), (scores - raised).exp2()
        total = total * kept + shares.sum(-1, keepdim=True)
        out, best = out * kept + shares @ v[:, :, tile], raised
    return out / total


class _Fused(Kernels):
    """The "norm" surprise is not linear in the memory, so it keeps the reference's token loop."""

    def scan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        write: Tensor,
        erase: Tensor | None,
        alpha: Tensor | None,
        state: Tensor,
    ) -> Scanned:
        erase = torch.zeros_like(write) if erase is None else erase
        alpha = torch.ones_like(write) if alpha is None else alpha
        inputs = (q, k, v, write[..., None], erase[..., None], alpha[..., None])
        memory, reads = state.float(), []
        for chunk in zip(*(x.float().split(TILE, 2) for x in inputs), strict=True):
            read, memory = _chunk(*chunk, state=memory)  # type: ignore[misc]
            reads.append(read)
        return torch.cat(reads, 2).to(v.dtype), memory.to(state.dtype)


def _window_attention(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    keys, values, tiles = k.float(), v.float(), enumerate(q.float().split(TILE, 2))
    reads = [_attend(tile, keys, values, number * TILE, window) for number, tile in tiles]
    return torch.cat(reads, 2).to(v.dtype)


@entry()
def fused_chunks() -> Operations:
    """Float32 inside: chunks with a running sum of log decays, and an online softmax."""
    scans = [f"{rule}_scan" for rule in ("delta", "additive", "decoupled", "surprise", "product")]
    operations = {f"prizma.{name}": getattr(_Fused(), name) for name in scans}
    return operations | {"prizma.window_attention": _window_attention}


@entry(dtypes=TF32 + SIXTEEN_BITS)
def fused_tensor_cores() -> Operations:
    """`fused_chunks` with TF32 products for float32 tensors, and 16-bit ones for the others."""
    return on_tensor_cores(fused_chunks.build())
