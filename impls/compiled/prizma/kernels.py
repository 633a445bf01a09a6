"""The reference's operations, each sent to the kernel for its tensors' device."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.compiled.checks import is_native
from seqconform.impls.compiled.prizma.conv import causal_conv
from seqconform.impls.compiled.prizma.features import feature_map
from seqconform.impls.compiled.prizma.scan import SCAN
from seqconform.impls.compiled.prizma.window import WINDOW
from seqconform.impls.language_model import check_count
from seqconform.impls.reference.prizma.kernels import Kernels, Scanned
from seqconform.impls.reference.prizma.precision import in_full_precision
from seqconform.impls.reference.prizma.window import full_window

_WIDEST_BLOCK = 512


@in_full_precision
def _blocked_window(
    q: Tensor, k: Tensor, v: Tensor, /, window: int, absent: Tensor | None = None
) -> Tensor:
    """Each block of `window` queries sees two blocks of keys. It never branches on the length."""
    length, missing = q.shape[2], window - (k.shape[2] - q.shape[2])
    count = length // window + 2  # a single block would get a graph of its own
    rows = torch.arange(count, device=q.device)[:, None] * window
    places = torch.arange(2 * window, device=q.device)
    queries = q.flatten(0, 1)[:, (rows + places[:window]).clamp(max=length - 1)]
    wanted = rows + places - missing  # [count, 2 · window]: rows of k
    keys, values = (x.flatten(0, 1)[:, wanted.clamp(0, k.shape[2] - 1)] for x in (k, v))
    age = places[window:, None] - places
    first = 0 if absent is None else absent.repeat_interleave(q.shape[1])[:, None, None]
    visible = (age >= 0) & (age < window) & (wanted[None] >= first)[:, :, None]
    out = F.scaled_dot_product_attention(queries, keys, values, visible)
    return out.flatten(1, 2)[:, torch.arange(length, device=q.device)].unflatten(0, q.shape[:2])


def _native_scan(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Scanned:
    """k, v and the write gate have an axis of sub-steps. `others` are the rest of `SCAN`'s."""
    out, last, *_ = SCAN(q, k, v, *others)
    return out.to(v.dtype), last.to(others[3].dtype)


def _scan(eager: Callable[..., Scanned], error_gated: bool, *inputs: Any) -> Scanned:
    q, k, v, write, erase, alpha, state = inputs
    if torch.compiler.is_compiling() and q.shape[2] == 1:  # it fuses with the work around it
        return eager(*inputs)
    if q.is_cuda:
        from seqconform.impls.compiled.prizma.gpu.scan import fused_scan  # imports triton

        return fused_scan(*inputs, error_gated=error_gated)
    gates = (gate if gate is None else gate[..., None] for gate in (write, erase))
    return _native_scan(q, k.unsqueeze(-2), v.unsqueeze(-2), *gates, alpha, state, error_gated)


class CompiledKernels(Kernels):
    """On the CPU, `chunk` and `banded` play no part."""

    def scan(self, *inputs: Any) -> Scanned:
        return _scan(super().scan, False, *inputs)

    def error_gated_scan(self, *inputs: Any) -> Scanned:
        return _scan(super().error_gated_scan, True, *inputs)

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
        if q.is_cuda:
            return super().product_scan(q, k, v, beta, alpha, state, additive=additive)
        return _native_scan(q, k, v, beta, None if additive else beta, alpha, state, False)

    def feature_map(self, x: Tensor, kind: str, buffers: Mapping[str, Tensor]) -> Tensor:
        return (feature_map if is_native(x) else super().feature_map)(x, kind, buffers)

    def window_attention(
        self, q: Tensor, k: Tensor, v: Tensor, window: int, absent: Tensor | None = None
    ) -> Tensor:
        check_count("window", window, least=1)
        if torch.compiler.is_compiling():
            attend = _blocked_window if window <= _WIDEST_BLOCK else full_window
            return attend(q, k, v, window, absent=absent).to(v.dtype)
        if not is_native(q):
            return super().window_attention(q, k, v, window, absent)
        return WINDOW(q, k, v, min(window, k.shape[-2]), absent)[0].to(v.dtype)

    def causal_conv(
        self, x: Tensor, weight: Tensor, bias: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        return (causal_conv if is_native(x) else super().causal_conv)(x, weight, bias, history)
