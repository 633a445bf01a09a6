"""The kernels as a first draft has them: token by token, in the dtype of their arguments."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from seqconform.spec.prizma.config import L2_EPSILON

Scanned = tuple[Tensor, Tensor]


def _length(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


def _surprise(error: Tensor, mode: str) -> Tensor:
    if mode == "norm":
        return _length(error)
    return torch.randn_like(error[..., :1]).abs() if mode == "random" else error.new_ones(())


def _scan(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    write: Tensor,
    erase: Tensor,
    alpha: Tensor,
    state: Tensor,
    mode: str = "",
) -> Scanned:
    """k, v and the two gates may have an axis of sub-steps. `mode` is "" for no surprise."""
    if k.ndim == q.ndim:
        k, v, write, erase = (x.unsqueeze(3) for x in (k, v, write, erase))
    reads = []
    for t in range(q.shape[2]):
        reads.append((state * q[:, :, t, None]).sum(-1))
        state = state * alpha[:, :, t, None, None]
        for n in range(k.shape[3]):
            key, value = k[:, :, t, n, None], v[:, :, t, n]
            predicted = (state * key).sum(-1)
            update = write[:, :, t, n, None] * value - erase[:, :, t, n, None] * predicted
            if mode:
                update = update * (1 + _surprise(value - predicted, mode).tanh())
            state = state + update[..., None] * key
    return torch.stack(reads, 2), state


def _delta_scan(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, a: Tensor, s: Tensor) -> Scanned:
    return _scan(q, k, v, beta, beta, a, s)


def _additive_scan(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, a: Tensor, s: Tensor) -> Scanned:
    return _scan(q, k, v, beta, torch.zeros_like(beta), a, s)


def _feature_map(x: Tensor, kind: str, buffers: Mapping[str, Tensor]) -> Tensor:
    if kind == "none":
        return x
    if kind == "rand_linear":
        wide = x @ buffers["W_rand"]
    else:
        z, suffix = (x, "") if kind == "quad2" else (x @ buffers["feat_P"], "_lr")
        products = z[..., buffers[f"feat_I{suffix}"]] * z[..., buffers[f"feat_J{suffix}"]]
        wide = torch.cat([x, products], -1)
    return wide / (_length(wide) + L2_EPSILON)


def _window_attention(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    q, reads = q * q.shape[-1] ** -0.5, []
    for t in range(q.shape[2]):
        seen = slice(max(t - window + 1, 0), t + 1)
        reads.append((q[:, :, t, None] @ k[:, :, seen].mT).softmax(-1) @ v[:, :, seen])
    return torch.cat(reads, 2)


def _causal_conv(x: Tensor, weight: Tensor, bias: Tensor, history: Tensor) -> Scanned:
    inputs, taps, length = torch.cat([history, x], 1), weight[:, 0].T, x.shape[1]
    sums = [(inputs[:, t : t + len(taps)] * taps).sum(1) for t in range(length)]
    return F.silu(torch.stack(sums, 1) + bias), inputs[:, length:].clone()


@entry()
def plain_loops() -> Operations:
    """Every kernel token by token, with nothing widened: even the memory is in the given dtype."""
    return {
        "prizma.delta_scan": _delta_scan,
        "prizma.additive_scan": _additive_scan,
        "prizma.decoupled_scan": _scan,
        "prizma.surprise_scan": _scan,
        "prizma.product_scan": _delta_scan,
        "prizma.feature_map": _feature_map,
        "prizma.window_attention": _window_attention,
        "prizma.causal_conv": _causal_conv,
    }
