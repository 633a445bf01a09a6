"""The differentiable kernels that training runs. Tensors off the CPU go to the reference's."""

from pathlib import Path

import torch
from torch import Tensor

from seqconform.impls.compiled import layers
from seqconform.impls.compiled.checks import check_shapes, is_native, require_shape
from seqconform.impls.compiled.native import Library
from seqconform.impls.compiled.operators import Operator
from seqconform.impls.reference import thretnet as eager
from seqconform.impls.reference.thretnet.retention import widening
from seqconform.spec.thretnet.geometry import HEADS, KEY_WIDTH, VALUE_WIDTH, WIDTH
from seqconform.spec.thretnet.weights import BUTTERFLY_SHAPE

LIBRARY = Library(Path(__file__).with_name("kernels.cpp"))
ROWS_PER_SUM = 64  # a multiple of every tile width


def _butterfly_forward(x: Tensor, delta: Tensor) -> list[Tensor]:
    require_shape("x", x, *x.shape[:-1], WIDTH)
    require_shape("delta", delta, *BUTTERFLY_SHAPE)
    out = torch.empty_like(x)
    LIBRARY.call("butterfly_forward", x, delta, out, layers.row_count(x))
    return [out]


def _butterfly_backward(d_outputs: list[Tensor], x: Tensor, delta: Tensor) -> list[Tensor]:
    rows = layers.row_count(x)
    d_x, d_delta = torch.empty_like(x), delta.new_zeros(-(-rows // ROWS_PER_SUM), *delta.shape)
    LIBRARY.call("butterfly_backward", *d_outputs, x, delta, d_x, d_delta, rows, ROWS_PER_SUM)
    return [d_x, d_delta.sum(0)]


def _scan_forward(q: Tensor, k: Tensor, v: Tensor, with_mass: bool) -> list[Tensor]:
    sizes = check_shapes(q=(q, "B H T K"), k=(k, "B H T K"), v=(v, "B H T V"))
    batch, length = sizes["B"], sizes["T"]
    require_shape("q", q, batch, HEADS, length, KEY_WIDTH)
    require_shape("v", v, batch, HEADS, length, VALUE_WIDTH)
    out, mass = torch.empty_like(v), v.new_zeros(batch, HEADS, length, 1)
    wanted = mass if with_mass else None
    LIBRARY.call("decayed_sum_forward", q, k, v, out, wanted, batch * HEADS, length)
    return [out, mass]


def _scan_backward(
    d_outputs: list[Tensor], q: Tensor, k: Tensor, v: Tensor, with_mass: bool
) -> list[Tensor]:
    """The mass is detached, so it passes nothing back."""
    gradients = [torch.empty_like(each) for each in (q, k, v)]
    heads, length = q.shape[0] * HEADS, q.shape[2]
    LIBRARY.call("decayed_sum_backward", d_outputs[0], q, k, v, *gradients, heads, length)
    return gradients


_butterfly = Operator("thretnet_butterfly", _butterfly_forward, _butterfly_backward)
_scan = Operator("thretnet_decayed_sum", _scan_forward, _scan_backward)


class Kernels(eager.Kernels):
    """Both forms of retention are one native decayed sum, which holds no T×T matrix."""

    # A trace would take an array as an input that lives on the CPU.
    lift_basis = eager.Kernels.lift_basis.tolist()
    reduction_basis = eager.Kernels.reduction_basis.tolist()

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return layers.linear(x, weight, bias)

    def butterfly(self, x: Tensor, delta: Tensor) -> Tensor:
        return _butterfly(x, delta)[0].to(x.dtype) if x.is_cpu else super().butterfly(x, delta)

    def decayed_sum(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return _scan(q, k, v, False)[0] if q.is_cpu else super().decayed_sum(q, k, v)

    def parallel_retention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if not q.is_cpu:
            return super().parallel_retention(q, k, v)
        sums, mass = _scan(q, k, v, True)
        root = self._counts(sums).sqrt()
        return sums / (root * (mass.detach() / root).clamp(*self.mass_range))

    @widening
    def recurrent_retention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        state: Tensor,
        count: Tensor,
        *,
        valid: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        if q.shape[2] == 1 and not is_native(q):
            return super().recurrent_retention(q, k, v, state, count, valid=valid)
        sums = self.decayed_sum(q, k, v)
        require_shape("state", state, q.shape[0], HEADS, KEY_WIDTH, VALUE_WIDTH)
        require_shape("count", count, q.shape[0], HEADS)
        before = count[..., None, None]
        past = before.sqrt() * state
        left = self.fade(torch.arange(1, q.shape[2] + 1, device=q.device)[:, None], q)
        read = (sums + left * (q @ past)) / (left * before + self._counts(q)).sqrt()

        valid = torch.ones_like(q[:, 0, :, 0], dtype=torch.bool) if valid is None else valid
        new = self.parallel_bank(k, v, valid=valid)
        added, kept = new.count[..., None, None], self.fade(valid.sum(1).view(-1, 1, 1, 1), q)
        after = kept * before + added
        state = (kept * past + added.sqrt() * new.state) / after.clamp(min=1).sqrt()
        return read, state, after[..., 0, 0]

    def _counts(self, like: Tensor) -> Tensor:
        """[8,T,1]: the decayed count at each token of a bank that was empty."""
        return self.fade(torch.arange(like.shape[2], device=like.device)[:, None], like).cumsum(1)
