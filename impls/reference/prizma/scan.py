"""The memory's recurrence, token by token and chunk by chunk.

    out_t = S q_t        u_t = write_t v_t − erase_t α_t S k_t        S ← α_t S + u_t k_tᵀ

q, k [B,H,T,K]   v, out [B,H,T,V]   write, erase, alpha [B,H,T]   state [B,H,V,K]
`erase=None` stands for 0 and `alpha=None` for 1. Results are float32 or float64.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.reference.prizma.precision import in_full_precision


@in_full_precision
def token_scan(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    write: Tensor,
    erase: Tensor | None,
    alpha: Tensor | None,
    state: Tensor,
    /,
    gain: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """One token at a time. `gain` turns the prediction error [B,H,V] into a factor [B,H] on u."""
    unused = [None] * q.shape[2]
    erases, alphas = (unused if gate is None else gate.unbind(2) for gate in (erase, alpha))
    reads = []
    for q_t, k_t, v_t, write_t, erase_t, alpha_t in zip(
        *(x.unbind(2) for x in (q, k, v, write)), erases, alphas, strict=True
    ):
        reads.append((state @ q_t[..., None])[..., 0])
        if alpha_t is not None:
            state = alpha_t[..., None, None] * state
        predicted = (state @ k_t[..., None])[..., 0]
        update = write_t[..., None] * v_t
        if erase_t is not None:
            update = update - erase_t[..., None] * predicted
        if gain is not None:
            update = gain(v_t - predicted)[..., None] * update
        state = torch.addcmul(state, update[..., :, None], k_t[..., None, :])
    return torch.stack(reads, dim=2), state


def survival(alpha: Tensor) -> Tensor:
    """[..., C] to [..., C+1, C+1]: how much of the memory after j tokens is left after i.

    Each entry is a product of its own factors. Differences of one running sum of logarithms
    would cancel, and lose the short spans late in a chunk.
    """
    edges = torch.arange(alpha.shape[-1] + 1, device=alpha.device)
    factors = torch.where(edges[:, None] > edges, F.pad(alpha, (1, 0))[..., None], 1.0)
    return factors.cumprod(-2).tril()


def _in_chunks(x: Tensor, size: int, fill: float = 0.0) -> Tensor:
    """[B,H,T,D] to [B,H,N,C,D]. The tokens that fill the last chunk neither write nor decay."""
    return F.pad(x, (0, 0, 0, -x.shape[2] % size), value=fill).unflatten(2, (-1, size))


@in_full_precision
def chunk_scan(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    write: Tensor,
    erase: Tensor | None,
    alpha: Tensor | None,
    state: Tensor,
    /,
    chunk: int,
) -> tuple[Tensor, Tensor]:
    """`chunk` tokens at a time: each u is linear in those before it, so one solve gives all."""
    length = q.shape[2]
    size = min(chunk, length)
    q, k, written = (_in_chunks(x, size) for x in (q, k, write[..., None] * v))
    if alpha is None:
        left = q.new_ones(1, 1, q.shape[2], size + 1, size + 1).tril()
    else:
        left = survival(_in_chunks(alpha[..., None], size, fill=1.0)[..., 0])
    # Column 0 follows the memory that enters a chunk, and column s + 1 the write of token s.
    # Token t reads row t and predicts from row t + 1; the last row leaves the chunk.
    entered, wrote = left[..., :1], left[..., 1:]
    kept = entered[..., -1:, :].unbind(2)
    leaving_keys = (k * wrote[..., -1, :, None]).unbind(2)
    if erase is not None:
        erasing = k * _in_chunks(erase[..., None], size)
        # The solver takes the diagonal as 1 and looks only below it.
        overlaps = ((erasing @ k.mT) * wrote[..., 1:, :]).unbind(2)
        probes = (erasing * entered[..., 1:, :]).unbind(2)

    starts, updates = [], []
    for n, update in enumerate(written.unbind(2)):  # [B,H,C,V]
        if erase is not None:
            update = torch.linalg.solve_triangular(
                overlaps[n], update - probes[n] @ state.mT, upper=False, unitriangular=True
            )
        starts.append(state)
        updates.append(update)
        state = torch.addcmul(update.mT @ leaving_keys[n], kept[n], state)

    from_start = (q @ torch.stack(starts, dim=2).mT) * entered[..., :-1, :]
    from_chunk = ((q @ k.mT) * wrote[..., :-1, :]) @ torch.stack(updates, dim=2)
    return (from_start + from_chunk).flatten(2, 3)[:, :, :length], state
