"""The short causal convolution before the rule.

x, out [B,T,D]    weight [D,W]    bias [D]    history [B,D,S]
"""

import numpy as np

from seqconform import Array, replaceable, sigmoid
from seqconform.spec.gdn.equations import Scanned, packed


@replaceable
def activation(x: Array) -> Array:
    return x * sigmoid(x)


@replaceable
def conv(x: Array, weight: Array, bias: Array, has_bias: int, history: Array) -> Scanned:
    length, width, kept = x.shape[1], weight.shape[1], history.shape[2]
    seen = np.concatenate([history.mT, x], axis=1)
    window = seen[:, kept - (width - 1) :]  # from the first input that a tap reaches
    sums = bias if has_bias else 0
    for tap in range(width):
        sums = sums + weight[:, tap] * window[:, tap : tap + length]
    return activation(np.asanyarray(sums)), seen[:, -kept:].mT


def packed_conv(
    x: Array, weight: Array, bias: Array, has_bias: int, history: Array, offsets: Array
) -> Scanned:
    each_sequence = packed(lambda tokens, past: conv(tokens, weight, bias, has_bias, past))
    return each_sequence(x, history, offsets)
