"""The model's operations as methods, so that a subclass can replace any one of them."""

from collections.abc import Mapping
from typing import get_args

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.language_model import check_count
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.prizma.features import feature_map
from seqconform.impls.reference.prizma.scan import chunk_scan, token_scan
from seqconform.impls.reference.prizma.window import banded_window, full_window
from seqconform.spec.prizma.config import SurpriseMode

Scanned = tuple[Tensor, Tensor]  # the reads [B,H,T,V] and the last memory [B,H,V,K]


class Kernels:
    """The operations of `seqconform.spec.prizma.operations`, under the same names and shapes.

    `alpha` may also be None, for no decay. Every write rule ends in `scan`, except the one that
    depends on the prediction error, which ends in `error_gated_scan`.
    """

    def __init__(self, chunk: int = 64, banded: bool = True) -> None:
        check_count("chunk", chunk, least=1)
        self.chunk = chunk
        self.banded = banded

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
        """Read S q, then S ← α S + (write v − erase α S k) kᵀ. `erase=None` only adds."""
        if q.shape[2] == 1:
            out, last = token_scan(q, k, v, write, erase, alpha, state)
        else:
            out, last = chunk_scan(q, k, v, write, erase, alpha, state, self.chunk)
        return out.to(v.dtype), last.to(state.dtype)

    def error_gated_scan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        write: Tensor,
        erase: Tensor,
        alpha: Tensor | None,
        state: Tensor,
    ) -> Scanned:
        """`scan` with each write scaled by `error_gain`: not linear in S, so it has no chunks."""
        out, last = token_scan(q, k, v, write, erase, alpha, state, self.error_gain)
        return out.to(v.dtype), last.to(state.dtype)

    def surprise_gain(self, signal: Tensor) -> Tensor:
        return 1 + signal.tanh()

    def error_gain(self, error: Tensor) -> Tensor:
        # vector_norm has gradient 0 at a zero error, where a square root would give NaN.
        return self.surprise_gain(torch.linalg.vector_norm(error, dim=-1))

    def delta_scan(
        self, q: Tensor, k: Tensor, v: Tensor, beta: Tensor, alpha: Tensor | None, state: Tensor
    ) -> Scanned:
        return self.scan(q, k, v, beta, beta, alpha, state)

    def additive_scan(
        self, q: Tensor, k: Tensor, v: Tensor, beta: Tensor, alpha: Tensor | None, state: Tensor
    ) -> Scanned:
        return self.scan(q, k, v, beta, None, alpha, state)

    def decoupled_scan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        beta: Tensor,
        beta_erase: Tensor,
        alpha: Tensor | None,
        state: Tensor,
    ) -> Scanned:
        return self.scan(q, k, v, beta, beta_erase, alpha, state)

    def surprise_scan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        beta: Tensor,
        beta_erase: Tensor,
        alpha: Tensor | None,
        state: Tensor,
        mode: str,
    ) -> Scanned:
        match mode:
            case "norm":
                return self.error_gated_scan(q, k, v, beta, beta_erase, alpha, state)
            case "constant":
                signal = torch.ones_like(widened(beta))
            case "random":
                signal = torch.randn_like(widened(beta)).abs()
            case _:
                raise ValueError(f"mode must be one of {get_args(SurpriseMode)}, not {mode!r}")
        gain = self.surprise_gain(signal)
        return self.scan(q, k, v, gain * beta, gain * beta_erase, alpha, state)

    def product_scan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        beta: Tensor,
        alpha: Tensor | None,
        state: Tensor,
        *,
        additive: bool = False,
    ) -> Scanned:
        """Each of the N sub-steps becomes a token, and only the first of them reads and decays."""
        steps = k.shape[3]
        if alpha is not None:
            alpha = F.pad(alpha[..., None], (0, steps - 1), value=1.0).flatten(2)
        k, v, beta = (x.flatten(2, 3) for x in (k, v, beta))
        q = q.repeat_interleave(steps, dim=2)
        out, state = self.scan(q, k, v, beta, None if additive else beta, alpha, state)
        return out[:, :, ::steps], state

    def feature_map(self, x: Tensor, kind: str, buffers: Mapping[str, Tensor]) -> Tensor:
        return feature_map(x, kind, buffers)

    def window_attention(
        self, q: Tensor, k: Tensor, v: Tensor, window: int, absent: Tensor | None = None
    ) -> Tensor:
        """`k` and `v` may be longer than `q`: their extra rows come before the first query.

        The first `absent` [B] of those rows hold no token.
        """
        check_count("window", window, least=1)
        attend = banded_window if self.banded and q.shape[2] > window else full_window
        return attend(q, k, v, window, absent=absent).to(v.dtype)

    def causal_conv(
        self, x: Tensor, weight: Tensor, bias: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        length = x.shape[1]
        inputs = torch.cat([history, x], dim=1)
        wide, total = widened(inputs), widened(bias)
        for offset, tap in enumerate(widened(weight)[:, 0].T.contiguous()):
            total = torch.addcmul(total, wide[:, offset : offset + length], tap)
        # The copy frees the rest of `inputs`, which a view would keep alive.
        return F.silu(total).to(x.dtype), inputs[:, length:].clone()
