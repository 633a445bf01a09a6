"""The maps that act on each position alone."""

import numpy as np

from seqconform.spec.departure import replaceable
from seqconform.spec.maths import length, rms_norm, rotary_angles, turned
from seqconform.spec.tensor import Array
from seqconform.spec.thretnet import bases, geometry
from seqconform.spec.thretnet.geometry import GROUPS, HEADS, KEY_WIDTH, LIFTED, RADIX


@replaceable
def shock(x: Array, offset: Array, scale: Array) -> Array:
    return (x + offset) * (1 + scale)


@replaceable
def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    return rms_norm(x - x.mean(-1, keepdims=True), geometry.LAYER_NORM_EPSILON) * weight + bias


@replaceable
def gelu(x: Array) -> Array:
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x)))


def _by_group(matrices: Array, x: Array) -> Array:
    """Multiply x [..., 64, in] by each group's own matrix, of matrices [64, out, in]."""
    columns = x.reshape(-1, *x.shape[-2:]).transpose(1, 2, 0)  # [64, in, positions]
    return (matrices @ columns).transpose(2, 0, 1).reshape(*x.shape[:-1], -1)


@replaceable
def stage_groups(digit: int) -> Array:
    """The channels [64, 4] of a stage's groups, whose members differ in one base-4 digit."""
    high, low = np.divmod(np.arange(GROUPS)[:, None], RADIX**digit)
    return high * RADIX ** (digit + 1) + np.arange(RADIX) * RADIX**digit + low


@replaceable
def butterfly(x: Array, delta: Array) -> Array:
    x = x.copy()
    for digit, stage in zip(geometry.STAGE_DIGITS, delta, strict=True):
        groups = stage_groups(digit)
        x[..., groups] += _by_group(stage, x[..., groups])
    return x


@replaceable
def lift(x: Array, delta: Array, lift_norm: str) -> Array:
    fours = x.reshape(*x.shape[:-1], GROUPS, RADIX)
    sixes = _by_group(bases.lift_basis() + delta, fours)
    if lift_norm == "rescaled":
        before, after = ((y**2).sum(-1, keepdims=True) for y in (fours, sixes))
        sixes = sixes * np.sqrt((before + geometry.LIFT_EPSILON) / (after + geometry.LIFT_EPSILON))
    return sixes.reshape(*x.shape[:-1], -1)


@replaceable
def reduction(x: Array, delta: Array) -> Array:
    sixes = x.reshape(*x.shape[:-1], GROUPS, LIFTED)
    return _by_group(bases.reduction_basis() + delta, sixes).reshape(*x.shape[:-1], -1)


@replaceable
def rotate(x: Array, positions: Array) -> Array:
    """Turn each head's adjacent pairs of x [B,T,256] by the clock [B,T]."""
    pairs = x.reshape(*x.shape[:-1], HEADS, KEY_WIDTH // 2, 2)
    angles = rotary_angles(positions[..., None], geometry.ROTARY_BASE, KEY_WIDTH)
    return np.stack(turned(pairs[..., 0], pairs[..., 1], angles), -1).reshape(x.shape)


def class_phase(
    x: Array, positions: Array, classifier: Array, table: Array, direction: int
) -> tuple[Array, Array]:
    scores = x @ classifier.T
    coefficients = scores / np.maximum(length(scores), geometry.CLASS_NORM_FLOOR)
    return rotate(coefficients @ table, direction * positions), coefficients
