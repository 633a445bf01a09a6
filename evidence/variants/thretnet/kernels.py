"""The reference with other arithmetic in its kernels, offering every operation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.variants.narrow_products import SIXTEEN_BITS, TF32, cast_floats, on_tensor_cores
from seqconform.impls.reference.layers import in_wide_range
from seqconform.impls.reference.thretnet import Bank, Kernels, ThRetNetLM
from seqconform.impls.reference.thretnet.adapter import operations
from seqconform.impls.reference.thretnet.retention import widening
from seqconform.spec.thretnet.geometry import WIDTH


class _Chunked(Kernels):
    CHUNK = 7

    @widening
    def decayed_sum(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        state, sums = k[:, :, :0].mT @ v[:, :, :0], []
        for query, key, value in zip(*(x.split(self.CHUNK, 2) for x in (q, k, v)), strict=True):
            left = self.fade(torch.arange(query.shape[2] + 1, device=q.device)[:, None], q)
            sums.append(super().decayed_sum(query, key, value) + left[:, 1:] * query @ state)
            state = left[:, -1:] * state + (key * left[:, :-1].flip(1)).mT @ value
        return torch.cat(sums, 2)

    @widening
    def parallel_retention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        mask = self.decay_mask(q)
        mass = self.score_mass(self.scores(q, k, self.normalised(mask)))
        return self.decayed_sum(q, k, v) * mask.sum(-1, keepdim=True).rsqrt() / mass

    def fade(self, age: Tensor, like: Tensor) -> Tensor:
        rate = like.new_tensor(self.decays).log()[:, None, None]
        return (rate * age.clamp(min=0)).exp() * (age >= 0)

    def write(self, bank: Bank, k: Tensor, v: Tensor) -> Bank:
        decay = k.new_tensor(self.decays)[:, None, None]
        count = bank.count[..., None, None]
        total = decay * (bank.state * count.sqrt()) + k[..., None] * v[..., None, :]
        count = decay * count + 1
        return Bank(total * count.rsqrt(), count[..., 0, 0])


class _Rearranged(Kernels):
    def butterfly(self, x: Tensor, delta: Tensor) -> Tensor:
        return x @ super().butterfly(torch.eye(WIDTH).to(delta), delta)

    def shock(self, x: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
        return torch.addcmul(x + offset, x + offset, scale)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.linear(x.flip(-1), weight.flip(-1), bias)

    def gelu(self, x: Tensor) -> Tensor:
        wide = in_wide_range(x)  # for the cube
        return x * torch.sigmoid((8 / torch.pi) ** 0.5 * (wide + 0.044715 * wide**3)).to(x.dtype)

    def angles(self, positions: Tensor) -> Tensor:
        """In float32, as most rotary code has them."""
        return positions[..., None] * super().angles(positions.new_ones(())).float()


def _running(kernels: type[Kernels]) -> Operations:
    return operations(type("ThRetNetLM", (ThRetNetLM,), {"kernels_type": kernels}))


@entry()
def chunked() -> Operations:
    """Retention in chunks of 7, with decays as exponentials and the state kept unnormalised."""
    return _running(_Chunked)


@entry()
def rearranged() -> Operations:
    """Folded butterflies, reversed dot products, GELU by a sigmoid, and float32 angles."""
    return _running(_Rearranged)


def _in_float64(function: Callable[..., Any], dtype: torch.dtype | None) -> Callable[..., Any]:
    """Its results are in `dtype`, or else in that of its first argument."""
    return lambda *given: cast_floats(
        function(*cast_floats(given, torch.float64)), dtype or given[0].dtype
    )


class _Wide(Kernels):
    """Each kernel rounds once, so the weights and their gradients keep their dtype."""


# As in the reference, the maps keep the stream's dtype and the others give float32.
_MAPS = ("shock", "butterfly", "lift", "reduction", "rotate", "linear", "layer_norm", "gelu")
for _name in (
    *_MAPS,
    *("class_phase", "select_banks", "head_norm", "decayed_sum", "parallel_retention", "write"),
    "frozen_read",
):
    _dtype = None if _name in _MAPS else torch.float32
    setattr(_Wide, _name, staticmethod(_in_float64(getattr(Kernels(), _name), _dtype)))


@entry()
def float64_inside() -> Operations:
    """Every kernel computes in float64, and rounds once, at its end."""
    return _running(_Wide)


@entry(dtypes=TF32)
def tf32_products() -> Operations:
    """Each matrix product rounds its operands to TF32, forwards and backwards."""
    return on_tensor_cores(_running(Kernels))


@entry(dtypes=SIXTEEN_BITS)
def narrow_products() -> Operations:
    """Each matrix product takes and gives the 16-bit dtype, and so does each operation."""
    return on_tensor_cores(_running(Kernels))
