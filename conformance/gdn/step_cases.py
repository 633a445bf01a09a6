"""Single steps on which even a kernel that narrows its products' operands loses nothing.

A chunked kernel rightly rounds beta·v to 16 bits, which errs as much as a beta in 16 bits does. So
here beta·v and beta·k are 16-bit numbers already, while beta itself is far from one. Each key has a
single channel, whose row of the state is zero, so Sᵀk is exact as well. That row shows the write,
and all others the decay.
"""

import functools
from typing import Any

import numpy as np

from seqconform import Array, Inputs, resolution, sigmoid
from seqconform.spec.gdn.operations import Traits

# beta·v lies just above its 16-bit number, as a share of it, so that truncation finds that too.
_ABOVE = (3e-7, 1.5e-6)
_FAR = 1.5e-4  # beta's least distance from any float16 or bfloat16 number, as a share of it


def _past_a_number(values: Array, bits: int) -> Array:
    """The share by which each exceeds the nearest number of so many bits."""
    significands = np.frexp(values)[0] * 2**bits
    shares: Array = 1 - np.round(significands) / significands
    return shares


@functools.cache
def exact_pairs() -> tuple[Array, Array]:
    """bfloat16 numbers b, and m in [1,2), for which sigmoid(b)·m is one too, unlike sigmoid(b)."""
    significands = 1 + np.arange(128) / 128
    sizes = np.outer(2.0 ** np.arange(-5, 2), significands).ravel()
    b, m = np.meshgrid(np.concatenate([sizes, -sizes[sizes < 1]]), significands)
    above = _past_a_number(sigmoid(b) * m, 8)
    fit = (above > _ABOVE[0]) & (above < _ABOVE[1]) & (abs(_past_a_number(sigmoid(b), 11)) > _FAR)
    return b[fit], m[fit]


def as_exact_step(traits: Traits, case: dict[str, Any]) -> dict[str, Any]:
    """A drawn case, cut to one token for each row, and given such keys, values and rates."""
    inputs: Inputs = dict(case["inputs"])
    rng, memory = np.random.default_rng(case["seed"]), "pool" if traits.pooled else "state"
    per_token = inputs.keys() - {memory, "A_log", "dt_bias", "offsets", "slots"}
    if traits.packed:  # a size case for declared sizes has longer sequences
        held = np.diff(inputs["offsets"]) > 0
        inputs |= {name: inputs[name][inputs["offsets"][:-1][held]] for name in per_token}
        inputs["offsets"] = np.concatenate([[0], held.cumsum()])
    else:
        inputs |= {name: inputs[name][:, :1] for name in per_token}
    *tokens, heads, key_width = inputs["k"].shape
    group = inputs["v"].shape[-2] // heads
    pair = rng.integers(len(exact_pairs()[0]), size=(*tokens, heads))
    b, m = (each[pair] for each in exact_pairs())
    one_channel = np.eye(key_width)[rng.integers(key_width, size=heads)]  # [H,K]

    # The norm's 1e-6 must not count. With float32 inputs, TF32 would truncate a key of 1 − 2⁻²⁴.
    inputs["k"] = (m * (8 if traits.norm else 0.5))[..., None] * one_channel
    writes = not traits.norm or resolution() > 2.0**-24
    powers = rng.choice((-2, -1, 1, 2) if writes else (0,), inputs["v"].shape)
    inputs["v"] = m.repeat(group, -1)[..., None] * powers
    inputs |= {"b": b.repeat(group, -1)} if traits.gates else {"beta": sigmoid(b).repeat(group, -1)}
    other_rows = 1 - one_channel.repeat(group, 0)[..., None]
    inputs[memory] = rng.uniform(-2, 2, inputs[memory].shape) * other_rows
    return case | {"inputs": inputs}
