"""Decays and rates of writing in each regime: ready to use, or raw as a fused kernel takes them."""

import numpy as np
from numpy.random import Generator

from seqconform import Array, Inputs

MILD_DECAYS = ("none", "slow", "slow", "faint", "mild")
STRONG_DECAYS = ("steady", "utmost", "strong", "resets", "cliff", "by head")
STEEPEST_DECAYS = ("steepest", "steepest resets", "steepest cliff", "steepest by head")
OVERFLOWS = ("overflow once", "overflow at the ends", "overflow by head")
SMALL_BETAS = ("one", "inside", "inside", "faint", "zero or one")
LARGE_BETAS = ("two", "up to two", "up to two", "zero or two")

_LARGEST_SOFTPLUS = 30  # so that exp(a) fits float32, unless a case is about that
_PAST_EXP = 200.0  # e^200 is past float32, and e^−200 is its zero


def log_decays(rng: Generator, shape: tuple[int, ...], regime: str) -> Array:
    """[..., T, G], where a decay for each channel counts as a head of its own."""
    inside, tokens = rng.uniform(0, 1, shape), np.arange(shape[-2])[:, None]
    early = tokens % 64 < rng.integers(1, 48, shape[-1])
    rare, heads = rng.random(shape) < 0.05, np.exp(rng.uniform(-9, 0, shape[-1]))
    once = tokens == early.sum(0) * 7 % shape[-2]  # a token of each head's own
    return 0 - {
        "none": 0 * inside,
        "slow": 0.01 * inside,  # a memory that lasts, so that faults in old state show
        "faint": 5e-4 * inside,  # as a factor, 16 bits cannot tell it from 1
        "mild": 0.25 * inside,
        "moderate": 1.5 * inside,
        "brisk": 5 * inside,  # 16 tokens of it still have an inverse within float32
        "steady": 0 * inside + 2,  # over a chunk of 64, its inverse is past float32
        "utmost": 0 * inside + 30,
        "strong": 30 * inside,
        "resets": np.where(rare, 30, 0.01 * inside),
        "cliff": np.where(early, 30, 0.05 * inside),  # small steps of a large running sum
        "by head": 30 * heads * inside,  # as trained models have
        "steepest": 400 - 310 * inside,  # one token's inverse is past float32
        "steepest resets": np.where(rare | once, 400, 0.01 * inside),
        "steepest cliff": np.where(early & (tokens % 64 < 8), 400, 0.05 * inside),
        "steepest by head": 400 * heads / heads.max() * inside,
        "overflow once": np.where(once, np.inf, 0.05 * inside),
        "overflow at the ends": np.where(
            np.where(np.arange(shape[-1]) % 2, tokens[::-1], tokens) == 0, np.inf, 0.05 * inside
        ),
        "overflow by head": np.where(heads == heads.max(), np.inf, 0.05 * inside),
    }[regime].astype(np.float32)


def betas(rng: Generator, shape: tuple[int, ...], regime: str) -> Array:
    inside = rng.uniform(0, 1, shape)
    ends = np.where(rng.random(shape) < 0.3, inside, rng.random(shape) < 0.6)
    return {
        "zero": 0 * inside,
        "trace": 1e-3 * inside,
        "faint": 0.02 * inside,
        "inside": inside,
        "one": 0 * inside + 1,
        "zero or one": ends,
        "up to two": 2 * inside,
        "two": 0 * inside + 2,
        "zero or two": 2 * ends,
    }[regime].astype(np.float32)


def raw_gates(rng: Generator, log_decay: Array, beta: Array, rates: str) -> Inputs:
    """a, b, A_log and dt_bias for about these gates, [..., G]. A beta past 1 is halved.

    `rates` says how a head's decay is shared between exp(A_log) and the softplus.
    """
    heads, every_token = beta.shape[-1], tuple(range(beta.ndim - 1))
    overflows = np.isinf(log_decay)
    decay = np.where(overflows, 0, -log_decay.astype(float)) + 1e-5 * rng.uniform(
        0.1, 1, beta.shape
    )
    steepest = decay.max(every_token)
    rate = {
        "as initialised": rng.uniform(0.5, 16, heads),
        "any": np.exp(rng.uniform(-7, 3, heads)),
        "small": 0 * steepest,  # the softplus then spans 20, past which kernels take it as linear
        "past exp": 0 * steepest,
    }[rates]
    rate = np.maximum(rate, steepest / (_PAST_EXP if rates == "past exp" else _LARGEST_SOFTPLUS))
    a_log, dt_bias = np.log(rate), rng.uniform(-5, 2, heads)
    a = np.log(np.expm1(decay / rate)) - dt_bias

    # A head that overflows now and then keeps all in between. One that always does has no rate.
    sometimes, always = overflows.any(every_token), overflows.all(every_token)
    a = np.where(sometimes & ~always, np.where(overflows, _PAST_EXP, -_PAST_EXP), a)
    a_log = np.where(always, _PAST_EXP / 2, np.where(sometimes, 85, a_log))
    a = np.where(always, 1 - dt_bias, a)

    share = np.clip(beta.astype(float) / (2 if beta.max() > 1 else 1), 1e-26, 1 - 1e-8)
    b = np.log(share / (1 - share))
    if rates == "past exp":
        b = np.where(rng.random(b.shape) < 0.3, rng.choice((-_PAST_EXP, _PAST_EXP), b.shape), b)
    raw = {"a": a, "b": b, "A_log": a_log, "dt_bias": dt_bias}
    return {name: values.astype(np.float32) for name, values in raw.items()}
