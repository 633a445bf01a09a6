"""What happens to queries and keys on their way to the memory: rotation, unit length, widening."""

from collections.abc import Mapping
from typing import get_args

import torch
from torch import Tensor

from seqconform.impls.packing import Start, token_positions
from seqconform.impls.reference.layers import in_wide_range
from seqconform.spec.prizma.config import (
    FEATURE_SEED,
    L2_EPSILON,
    ROPE_BASE,
    FeatureMap,
    PrizmaConfig,
)

Rotation = tuple[Tensor, Tensor]  # cosines and sines, each [T, d_h / 2]


def rotation(start: Start, length: int, width: int, like: Tensor) -> Rotation:
    """The angles are float64: in float32 they are off by up to 0.03 at position 10⁶."""
    pairs = torch.arange(0, width, 2, dtype=torch.float64, device=like.device)
    positions = token_positions(start, length, like.device)
    angles = positions[:, None] * ROPE_BASE ** (-pairs / width)
    return angles.cos().to(like.dtype), angles.sin().to(like.dtype)


def rotate(x: Tensor, by: Rotation) -> Tensor:
    """Turn each pair of neighbouring channels of x [..., T, d_h]."""
    cos, sin = by
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1).flatten(-2)


def unit(x: Tensor) -> Tensor:
    wide = in_wide_range(x)
    return (wide / (torch.linalg.vector_norm(wide, dim=-1, keepdim=True) + L2_EPSILON)).to(x.dtype)


def feature_map(x: Tensor, kind: str, buffers: Mapping[str, Tensor]) -> Tensor:
    """[..., d_h] to [..., d_phi]."""
    match kind:
        case "none":
            return x
        case "rand_linear":
            return unit(x @ buffers["W_rand"])
        case "quad2":
            factors, first, second = x, buffers["feat_I"], buffers["feat_J"]
        case "quad2_lowrank":
            factors, first, second = (
                x @ buffers["feat_P"],
                buffers["feat_I_lr"],
                buffers["feat_J_lr"],
            )
        case _:
            raise ValueError(f"kind must be one of {get_args(FeatureMap)}, not {kind!r}")
    one, other = (factors.gather(-1, i.long().expand(*x.shape[:-1], -1)) for i in (first, second))
    return unit(torch.cat([x, one * other], dim=-1))


def draw_feature_buffers(config: PrizmaConfig) -> dict[str, Tensor]:
    """The fixed tensors of a feature map: the same in every block and for every model seed."""
    generator = torch.Generator().manual_seed(FEATURE_SEED)

    def channels() -> Tensor:
        return torch.randint(config.d_h, (config.feat_n2,), generator=generator, device="cpu")

    def projection(width: int) -> Tensor:
        # Another dtype or device would draw other numbers from the same seed.
        shape = (config.d_h, width)
        drawn = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        return (drawn * config.d_h**-0.5).to(torch.get_default_dtype())

    match config.feat_map:
        case "none":
            return {}
        case "quad2":
            return {"feat_I": channels(), "feat_J": channels()}
        case "quad2_lowrank":
            rank = config.feature_rank
            rows, columns = (index.clone() for index in torch.triu_indices(rank, rank))
            return {"feat_P": projection(rank), "feat_I_lr": rows, "feat_J_lr": columns}
        case "rand_linear":
            return {"W_rand": projection(config.d_phi)}
