"""The maps that act on each position alone."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.reference.layers import widened
from seqconform.spec.thretnet import geometry
from seqconform.spec.thretnet.geometry import GROUPS, HEADS, KEY_WIDTH, LIFTED, RADIX

# [6,4]: the four lowest vectors of the six-point DCT-II, as unit columns.
_COSINES = np.cos(np.outer(np.arange(1, 2 * LIFTED, 2), np.arange(RADIX)) * np.pi / (2 * LIFTED))
LIFT_BASIS = _COSINES / np.linalg.norm(_COSINES, axis=0)
REDUCTION_BASIS = LIFT_BASIS.T


class Maps:
    """Shocks, butterflies, lifts, reductions and the rotation. Channels are the last axis."""

    stage_digits: tuple[int, ...] = (0, 1, 2, 3, 2, 1, 0)
    lift_basis = LIFT_BASIS
    reduction_basis = REDUCTION_BASIS
    lift_epsilon = geometry.LIFT_EPSILON
    rotary_base = geometry.ROTARY_BASE

    def shock(self, x: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
        return (x + offset) * (1 + scale)

    def butterfly(self, x: Tensor, delta: Tensor) -> Tensor:
        for digit, stage_delta in zip(self.stage_digits, delta, strict=True):
            x = self.stage(x, stage_delta, digit)
        return x.contiguous()

    def stage(self, x: Tensor, delta: Tensor, digit: int) -> Tensor:
        """Mix the fours of channels whose indices differ in one base-4 digit. delta is [64,4,4]."""
        # The positions go last, and stay there in memory, so each stage copies only whole runs.
        high, stride, count = GROUPS // RADIX**digit, RADIX**digit, x.numel() // x.shape[-1]
        fours = x.reshape(count, high, RADIX, stride).permute(1, 3, 2, 0).flatten(0, 1)
        mixed = (fours + torch.bmm(delta, fours)).view(high, stride, RADIX, count)
        return mixed.transpose(1, 2).reshape(x.shape[-1], count).T.reshape(x.shape)

    def lift(self, x: Tensor, delta: Tensor, lift_norm: str) -> Tensor:
        if lift_norm not in ("rescaled", "at_init"):
            raise ValueError(f'lift_norm must be "rescaled" or "at_init", not {lift_norm!r}')
        lifted = self.by_group(x, delta + delta.new_tensor(self.lift_basis))
        return self.rescale(lifted, x) if lift_norm == "rescaled" else lifted

    def rescale(self, lifted: Tensor, x: Tensor) -> Tensor:
        """Give each six of `lifted` the length of its four of `x`."""
        sixes, fours = (widened(each).unflatten(-1, (GROUPS, -1)) for each in (lifted, x))
        wanted = fours.square().sum(-1, keepdim=True) + self.lift_epsilon
        found = sixes.square().sum(-1, keepdim=True) + self.lift_epsilon
        return (sixes * (wanted / found).sqrt()).flatten(-2).to(x.dtype)

    def reduction(self, x: Tensor, delta: Tensor) -> Tensor:
        return self.by_group(x, delta + delta.new_tensor(self.reduction_basis))

    def by_group(self, x: Tensor, matrices: Tensor) -> Tensor:
        """Multiply each of the 64 runs of channels by its own of `matrices` [64,out,in]."""
        return torch.einsum("goi,...gi->...go", matrices, x.unflatten(-1, (GROUPS, -1))).flatten(-2)

    def angles(self, positions: Tensor) -> Tensor:
        """[B,T,16], in float64 because float32 loses the angle of a late position."""
        pairs = torch.arange(0, KEY_WIDTH, 2, dtype=torch.float64, device=positions.device)
        return positions[..., None] * self.rotary_base ** (-pairs / KEY_WIDTH)

    def turn(self, positions: Tensor) -> Tensor:
        """The cosines and sines [2,B,T,1,16] that `rotate` takes."""
        angles = self.angles(positions)[..., None, :]
        return torch.stack([angles.cos(), angles.sin()])

    def rotate(self, x: Tensor, turn: Tensor) -> Tensor:
        """Turn each pair of neighbours in each head of x [B,T,256]."""
        cos, sin = turn.to(x.dtype)
        even, odd = x.unflatten(-1, (HEADS, -1, 2)).unbind(-1)
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-3)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.linear(x, weight, bias)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, weight.shape, weight, bias, geometry.LAYER_NORM_EPSILON)

    def gelu(self, x: Tensor) -> Tensor:
        return F.gelu(x, approximate="tanh")
