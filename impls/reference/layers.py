"""Layers that more than one architecture uses."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

__all__ = ["RMSNorm", "SwiGLU", "in_wide_range", "rms_norm", "widened"]


def widened(x: Tensor) -> Tensor:
    """`x` in float32 if it is narrower; float32 and float64 pass through."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def in_wide_range(x: Tensor) -> Tensor:
    """`x` in float32 if it is float16, whose range ends at 65,504. The others pass through."""
    return x.float() if x.dtype == torch.float16 else x


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """x / sqrt(mean(x²) + eps) over the last axis, computed in at least float32."""
    wide = widened(x)
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype)


class RMSNorm(nn.Module):
    """`rms_norm` times a learned gain `w`."""

    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.w = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.eps) * self.w


class SwiGLU(nn.Module):
    """wo(silu(w1 x) · w2 x), without biases."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.w1 = nn.Linear(width, hidden, bias=False)
        self.w2 = nn.Linear(width, hidden, bias=False)
        self.wo = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.wo(F.silu(self.w1(x)) * self.w2(x))
