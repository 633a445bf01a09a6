"""What trains, in which precision, and from which loss."""

import itertools

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Oracle, Trial, normal
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.effects import has_moved, require_gradient, require_moved
from seqconform.conformance.common.language_model import agreement
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.weights import matching
from seqconform.conformance.thretnet.fixtures import model_check
from seqconform.conformance.thretnet.model import logits
from seqconform.conformance.thretnet.model_cases import model_cases, region_masks
from seqconform.conformance.thretnet.weights import model_weights
from seqconform.spec.tensor import Weights, layout_problems, parameters
from seqconform.spec.thretnet.banks import READ_GROUPINGS
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import LAYERS, MIN_CLASSES
from seqconform.spec.thretnet.regions import Region
from seqconform.spec.thretnet.weights import owner, weight_layout

ROW = model_cases()
OTHER_GEOMETRY = {
    "layers": 12,
    "width": 128,
    "heads": 4,
    "key_width": 64,
    "value_width": 32,
    "mlp_width": 1024,
    "banks": 5,
    "classes": MIN_CLASSES - 1,
}
# The document names no bias and no final norm, and a value's butterfly may be another's.
_OPTIONAL = ("*.bias", "final_norm.*", "*.value")
_VOCABULARY_SHOCKS = ("vocab_in.*", "vocab_out.*")  # the document lets one serve in both places
# A relative change that is at most an eighth of the spacing of float16 and TF32.
NUDGE = 2.0**-14
# A loss of size 1 gives these weights gradients from 0.01 to 90,000, which float16 cannot hold.
LOSS_SCALE = 2.0**-5


def _gradients(
    model: Model, tokens: Array, seed: int, where: Array | float = 1
) -> dict[str, Array]:
    """Of a loss on the logits that `where` marks."""
    cotangent = normal(np.random.default_rng(seed), (*tokens.shape, model.sizes["vocab"]))
    return model.gradients("forward", tokens, cotangents=[LOSS_SCALE * cotangent * where])


@model_check("thretnet.model.detached-read", ROW)
def test_detached_read(
    trial: Trial, model: Model, config: Config, seed: int, tokens: Array
) -> None:
    final = region_masks(config, tokens)[Region.FINALIZATION]
    found = _gradients(model, tokens, seed, final[..., None])
    for name, gradient in found.items():
        if owner(name) == "reasoning":
            trial.require(not gradient.any(), f"a loss on finalization gives {name} a gradient")
    for layer, name in itertools.product(range(LAYERS), ("read.finalization.R", "write.P_F.key")):
        require_gradient(trial, found, f"layers.{layer}.{name}", "finalization")


@model_check("thretnet.model.independent-heads", ROW)
def test_independent_heads(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    weights = model_weights(config, seed)
    by_layer = [
        [f"layers.{layer}.read.{phase}.{bank}" for phase, bank in READ_GROUPINGS]
        for layer in range(LAYERS)
    ]
    weights |= {name: weights[heads[0]] for heads in by_layer for name in heads}
    found = _gradients(trial.model(config, weights), tokens, seed)
    for heads in by_layer:
        for name in heads:
            require_gradient(trial, found, name, "every region")
        for one, other in itertools.combinations(heads, 2):
            require_moved(trial, found[one], found[other], f"{one} has the gradient of {other}")


@model_check("thretnet.model.tied", ROW)
def test_tied(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    weights = model_weights(config, seed)
    used, absent = int(tokens[0, -1]), int(np.setdiff1d(range(config["vocab"]), tokens)[0])
    weights["embedding.weight"][absent] = -2 * weights["embedding.weight"][used]
    model = trial.model(config, weights)
    scored, oracle = model.forward(tokens), logits(config, weights, tokens)
    what = "for a token whose embedding is −2 times another's, the logit"
    trial.agree(what, scored[..., absent], -2 * scored[..., used], oracle, "B T")

    # The loss is on one token's logit, and that token is not among the inputs.
    found = _gradients(model, tokens, seed, np.arange(config["vocab"]) == absent)
    trial.require("head.weight" not in found, "head.weight trains apart from the embedding")
    require_gradient(trial, found, "embedding.weight", "the logits")
    trial.require(found["embedding.weight"][absent].any(), "the decoder does not train it")
    trial.require(found["embedding.weight"][used].any(), "the lookup does not train it")


@model_check("thretnet.model.fixed-bases", ROW)
def test_fixed_bases(trial: Trial, model: Model, config: Config, seed: int, tokens: Array) -> None:
    shapes = {name: tensor.shape for name, tensor in model.call("trainable").items()}
    layout = parameters(weight_layout(ThRetNetConfig(**config)))
    optional = set(matching(layout, *_OPTIONAL, *_VOCABULARY_SHOCKS))
    named = [name for name in layout if name not in optional]
    problems = layout_problems({n: layout[n] for n in layout if n in named or n in shapes}, shapes)
    trial.require(not problems, f"what trains is not the checkpoint: {'; '.join(problems[:3])}")
    found = _gradients(model, tokens, seed)
    for name in named:
        require_gradient(trial, found, name, "every region")
    sites = [matching(layout, pattern) for pattern in _VOCABULARY_SHOCKS]
    trains = any(all(np.any(found.get(name, 0)) for name in site) for site in sites)
    trial.require(trains, "no vocabulary shock has a gradient in all its offsets and scales")


@model_check("thretnet.model.float32", ROW, float32_only=True)
def test_float32(
    trial: Trial, config: Config, weights: Weights, tokens: Array, oracle: Oracle
) -> None:
    """Over so small a change the logits lie on a line; coarser rounding anywhere makes a stair."""
    observed = []
    for factor in (1 - NUDGE, 1, 1 + NUDGE):
        model = trial.model(config, {name: array * factor for name, array in weights.items()})
        observed.append(np.concatenate([model.forward(tokens), model.steps(tokens[:, :1])[0]], 1))
    below, middle, above = observed
    what = "against the mean of those for slightly smaller and larger weights, a logit"
    agreement(trial, oracle)(what, middle, (below + above) / 2)
    trial.require(has_moved(above, below, NUDGE / 2), "the logits ignore a small change of weights")


@model_check(
    "thretnet.model.geometry",
    model_cases(field=st.sampled_from(tuple(OTHER_GEOMETRY))),
    examples=len(OTHER_GEOMETRY),
)
def test_geometry(trial: Trial, config: Config, seed: int, field: str) -> None:
    changed = config | {field: OTHER_GEOMETRY[field]}
    weights = model_weights(changed, seed)
    trial.refuses(f"{field}={changed[field]}", lambda: trial.model(changed, weights), field)
