"""Weights with no zero delta and no two tensors alike, named by a seed so that cases stay small."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from seqconform import Array, TensorSpec
from seqconform.conformance.common.weights import replaced
from seqconform.conformance.numerics.precision import within_range
from seqconform.spec.tensor import Weights
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import LAYERS, MLP_WIDTH, READ_WIDTH, WIDTH
from seqconform.spec.thretnet.weights import layer_layout, weight_layout


class Scales(NamedTuple):
    inner: float  # of the memory's input, and so of keys and values
    score: float  # of a query-key product
    update: float = 1.0  # of what the layer adds to the residual stream
    hidden: float = 1.0  # of GELU's input


# A read has the size inner × score. The head norm turns a read that happens to cancel into one of
# full size, and magnifies its rounding by up to that size over √ε. So reads are kept within ten
# times √ε, which is also where the three observations differ.
REGIMES = {
    "at epsilon": Scales(2**-8, 2),
    "above epsilon": Scales(2**-5, 1),
    "small scores": Scales(1, 2**-5),
    "large scores": Scales(2**-12, 2**4, hidden=32),
    "faint": Scales(2**-8, 2**-7, 2**-7),  # here the layer norms' epsilon matters
    "at the greatest mass": Scales(2**-8, 2**16),  # for a lone cell, whose frozen banks are full
}
_MIXED = tuple(REGIMES)[:4]
# The memory is cubic in its input, so 13 layers of updates as large as the stream are chaotic:
# honest float32 then errs by thousands of epsilons. The embeddings are this many times an update.
_STREAM = 8
_POOL = 16  # a model's layers are some of this many, in an order of its own


def _fill(
    rng: np.random.Generator, layout: Mapping[str, TensorSpec], sizes: Mapping[str, float]
) -> dict[str, Array]:
    """Draw each tensor at the size of the first key that is part of its name.

    The values are float32 numbers held as float64, which the equations use without a copy.
    """
    filled = {}
    for name, tensor in layout.items():
        size = next(size for part, size in sizes.items() if part in name)
        values = (rng.random(tensor.shape, np.float32) - 0.5) * (size * math.sqrt(12))
        if name.endswith(("memory_norm.weight", "mlp_norm.weight")):
            values += 4 * size
        filled[name] = values.astype(np.float64)
    return filled


def scales_of(regime: str) -> Scales:
    """Within the dtype's range. A bank holds the square of the memory's input.

    Where that square would not fit, the input grows and the scores shrink: a read keeps its size.
    """
    inner, score, update, hidden = REGIMES[regime]
    fitting = math.sqrt(within_range(inner**2))
    return Scales(fitting, within_range(score * inner / fitting), update, within_range(hidden))


def layer_weights(seed: int, regime: str) -> dict[str, Array]:
    return _layer(seed, scales_of(regime))


def _layer(seed: int, scales: Scales) -> dict[str, Array]:
    inner, score, update, hidden = scales
    sizes = {
        ".scale": 0.25,
        "memory_norm": 0.25 * inner,
        "memory_in": 0.25 * inner,
        "_out": 0.25 * update,
        "mlp_norm": 0.25,
        "mlp_in": 0.25,
        "read": score / inner**2 / math.sqrt(WIDTH),
        "meta_query": 1 / inner / math.sqrt(WIDTH),
        "meta_key": 1 / math.sqrt(READ_WIDTH),
        "mlp_up.weight": hidden / math.sqrt(WIDTH),
        "mlp_up.bias": 0.25 * hidden,
        "mlp_down.weight": update / hidden / math.sqrt(MLP_WIDTH),
        "mlp_down.bias": 0.25 * update,
        "": 0.12,  # the deltas
    }
    return _fill(np.random.default_rng(seed), layer_layout(), sizes)


_pooled_layer = functools.cache(_layer)


def model_weights(config: Mapping[str, Any], seed: int, *, faint: bool = False) -> dict[str, Array]:
    """Layers of every ordinary regime, or `faint` ones. Their arrays are shared: replace them."""
    rng = np.random.default_rng(seed)
    layout = weight_layout(ThRetNetConfig.model_construct(**config))
    stream = _STREAM * (REGIMES["faint"].update if faint else 1.0)
    sizes = {
        ".scale": 0.25,
        "vocab_in": 0.25 * stream,
        "embedding": stream,
        "class_table": stream,
        "classifier": 0.02,
        # Gains of either sign keep a token from predicting itself through the tied embedding.
        "final_norm.weight": 1.0,
        "": 0.25,
    }
    weights = _fill(rng, {n: t for n, t in layout.items() if not n.startswith("layers.")}, sizes)
    weights["head.weight"] = weights["embedding.weight"]
    for layer, number in enumerate(rng.permutation(_POOL)[:LAYERS].tolist()):
        regime = "faint" if faint else _MIXED[number % len(_MIXED)]
        weights |= in_layer(layer, _pooled_layer(number, scales_of(regime)))
    return weights


def in_layer(layer: int, weights: Weights) -> dict[str, Array]:
    return {f"layers.{layer}.{name}": array for name, array in weights.items()}


def silenced(weights: Weights, *sites: str) -> dict[str, Array]:
    """Make the shocks at these sites multiply by zero."""
    return replaced(weights, lambda x: np.full_like(x, -1), *(f"*{s}*.scale" for s in sites))
