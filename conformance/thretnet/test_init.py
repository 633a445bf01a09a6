"""The weights of an untrained model."""

import numpy as np

from seqconform import Trial, check
from seqconform.conformance.common.drawing import named, seeds
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.statistics import require_normal_weights
from seqconform.conformance.thretnet.configs import configs
from seqconform.spec.tensor import layout_problems
from seqconform.spec.thretnet.banks import READ_GROUPINGS
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import INIT_STD, LAYERS
from seqconform.spec.thretnet.operations import INIT
from seqconform.spec.thretnet.weights import weight_layout

CASES = named(config=configs(), seed=seeds)
READ_HEADS = [f"read.{phase}.{bank}" for phase, bank in READ_GROUPINGS]


@check("thretnet.init.read-heads", CASES, examples=1, simplest=False)
def test_read_heads(trial: Trial, config: Config, seed: int) -> None:
    weights = trial.call(INIT, config, seed)
    for layer in range(LAYERS):
        first, *others = (f"layers.{layer}.{head}" for head in READ_HEADS)
        for name in (first, *others):
            trial.require(name in weights, f"there is no {name}")
            trial.same(f"against {first}, {name}", weights[name], weights[first])
        varied = np.unique(weights[first][0]).size > weights[first][0].size // 2
        trial.require(varied, f"{first} is not a random draw")


@check("thretnet.init.layout", CASES, examples=2, simplest=False)
def test_layout(trial: Trial, config: Config, seed: int) -> None:
    weights = trial.call(INIT, config, seed)
    shapes = {name: array.shape for name, array in weights.items()}
    problems = layout_problems(weight_layout(ThRetNetConfig(**config)), shapes)
    problems += [f"{n} is {a.dtype}" for n, a in weights.items() if a.dtype != np.float32]
    trial.require(not problems, "; ".join(problems[:3]))
    if {"head.weight", "embedding.weight"} <= weights.keys():
        what = "against the embedding, head.weight"
        trial.same(what, weights["head.weight"], weights["embedding.weight"])


@check("thretnet.init.values", CASES, examples=1, simplest=False)
def test_values(trial: Trial, config: Config, seed: int) -> None:
    weights, again, other = (trial.call(INIT, config, each) for each in (seed, seed, seed + 1))
    drawn = {}
    for name, array in weights.items():
        if array.ndim != 2:
            initial = np.full(array.shape, float(name.endswith("norm.weight")))
            trial.require((array == initial).all(), f"{name} does not start at {initial.flat[0]:g}")
        elif not name.endswith(("head.weight", *READ_HEADS[1:])):
            drawn[name] = array
            trial.same(f"with the same seed, {name}", again[name], array)
            trial.require((other[name] != array).any(), f"{name} is the same for another seed")
    require_normal_weights(trial, drawn, INIT_STD)
