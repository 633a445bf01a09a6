"""The model's weights in a case, and its oracle."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from seqconform import Array, Oracle
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.language_model import judged_by
from seqconform.conformance.common.model_equations import Config, Differentiable, ModelEquations
from seqconform.conformance.common.weights import matching, scaled
from seqconform.conformance.thretnet.model_cases import vocabulary
from seqconform.conformance.thretnet.weights import in_layer, model_weights, silenced
from seqconform.spec.maths import under
from seqconform.spec.tensor import Weights
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations.model import observe
from seqconform.spec.thretnet.geometry import LAYERS

_THINNER = 1 / 4  # scales the embeddings: few layers are not chaotic, so each may weigh more


def weights_of(
    config: Config, seed: int, active: Sequence[int] = (), faint: bool = False
) -> dict[str, Array]:
    """Those of `seed`. If some layers are `active`, the others add nothing."""
    weights = model_weights(config, seed, faint=faint)
    if not active:
        return weights
    idle = [f"layers.{layer}.*_out" for layer in range(LAYERS) if layer not in active]
    weights = scaled(
        silenced(weights, *idle), _THINNER, "embedding*", "class_table*", "vocab_in*offset"
    )
    return weights | {"head.weight": weights["embedding.weight"]}


def at_work(weights: Weights) -> dict[str, str]:
    """Drop the layers that add nothing and renumber the rest: from each old name to the new."""
    layers = [under(f"layers.{layer}.", weights) for layer in range(LAYERS)]
    working = [
        number
        for number, layer in enumerate(layers)
        if any((layer[name] != -1).any() for name in matching(layer, "*_out.*.scale"))
    ]
    names = {name: name for name in weights if not name.startswith(("layers.", "head."))}
    for place, number in enumerate(working):
        names |= zip(in_layer(number, layers[number]), in_layer(place, layers[number]), strict=True)
    return names


def observed(config: Config, weights: Weights, tokens: Array, prefilled: int) -> Array:
    """`observe`, with as many layers as the weights have, and each distinct row once."""
    layers = len(matching(weights, "layers.*.meta_key"))
    distinct, places = np.unique(tokens, axis=0, return_inverse=True)
    return observe(ThRetNetConfig(**config), weights, distinct, prefilled, layers)[places.ravel()]


def logits(config: Config, weights: Weights, tokens: Array, prefilled: int | None = None) -> Oracle:
    """The first `prefilled` tokens, or all, take the parallel form and the rest the recurrent."""
    prefilled = tokens.shape[1] if prefilled is None else prefilled
    working = {new: weights[name] for name, new in at_work(weights).items()}
    return Oracle(partial(observed, config), working, tokens, prefilled)


def as_function(config: Config, weights: Weights, tokens: Array, prefilled: int) -> Differentiable:
    """The logits as a function of the weights of the layers at work, and those weights."""
    names = at_work(weights)

    def equation(point: Weights) -> Array:
        return observed(config, {names[name]: point[name] for name in point}, tokens, prefilled)

    return equation, {name: weights[name] for name in names}


EQUATIONS = ModelEquations(
    vocabulary,
    lambda *rows: judged_by(logits(*rows)),
    logits,
    lambda config: "thretnet.model.recurrent",
    two_forms=True,
    recurrent_function=partial(as_function, prefilled=0),
)


def generation(model: Model) -> str:
    """The name under which the model offers the contract's generation."""
    return "generate_rows" if model.has("generate_rows") else "generate"
