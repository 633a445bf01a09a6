"""The weights of an untrained model."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import seeds
from conformance.harness.check import check
from conformance.harness.trial import Trial
from conformance.thretnet import limits
from conformance.thretnet.drawing.rows import configs
from spec.tensor import Array, layout_problems
from spec.thretnet.banks import READ_GROUPINGS
from spec.thretnet.config import ThRetNetConfig
from spec.thretnet.geometry import INIT_STD, LAYERS
from spec.thretnet.operations import INIT
from spec.thretnet.weights import weight_layout

CASES = st.fixed_dictionaries({"config": configs(), "seed": seeds})
READ_HEADS = [f"read.{phase}.{bank}" for phase, bank in READ_GROUPINGS]
# Per power of a standard normal variable: its mean and its variance.
MOMENTS = {1: (0, 1), 2: (1, 2), 4: (3, 96)}


@check("thretnet.init.read-heads", CASES, examples=1, simplest=False)
def test_read_heads(trial: Trial, config: dict[str, Any], seed: int) -> None:
    weights = trial.call(INIT, config, seed)
    for layer in range(LAYERS):
        first, *others = (f"layers.{layer}.{head}" for head in READ_HEADS)
        for name in (first, *others):
            trial.require(name in weights, f"there is no {name}")
            trial.same(f"against {first}, {name}", weights[name], weights[first])
        varied = np.unique(weights[first][0]).size > weights[first][0].size // 2
        trial.require(varied, f"{first} is not a random draw")


@check("thretnet.init.layout", CASES, examples=2, simplest=False)
def test_layout(trial: Trial, config: dict[str, Any], seed: int) -> None:
    weights = trial.call(INIT, config, seed)
    shapes = {name: array.shape for name, array in weights.items()}
    problems = layout_problems(weight_layout(ThRetNetConfig(**config)), shapes)
    problems += [f"{n} is {a.dtype}" for n, a in weights.items() if a.dtype != np.float32]
    trial.require(not problems, "; ".join(problems[:3]))
    if {"head.weight", "embedding.weight"} <= weights.keys():
        what = "against the embedding, head.weight"
        trial.same(what, weights["head.weight"], weights["embedding.weight"])


def _require_normal(trial: Trial, name: str, array: Array) -> None:
    z = array.ravel() / INIT_STD
    powers = {1: z, 2: z * z, 4: np.square(z * z)}
    for power, (mean, variance) in MOMENTS.items():
        found = powers[power].mean(dtype=np.float64)
        trial.require(
            abs(found - mean) <= limits.STANDARD_ERRORS * np.sqrt(variance / z.size),
            f"{name} is not N(0, {INIT_STD}²): its moment {power} is {found:.3g}, not {mean}",
        )


@check("thretnet.init.values", CASES, examples=1, simplest=False)
def test_values(trial: Trial, config: dict[str, Any], seed: int) -> None:
    weights, again, other = (trial.call(INIT, config, each) for each in (seed, seed, seed + 1))
    starts: dict[bytes, str] = {}
    for name, array in weights.items():
        if array.ndim != 2:
            initial = np.full(array.shape, float(name.endswith("norm.weight")))
            trial.require((array == initial).all(), f"{name} does not start at {initial.flat[0]:g}")
        elif not name.endswith(("head.weight", *READ_HEADS[1:])):
            _require_normal(trial, name, array)
            trial.same(f"with the same seed, {name}", again[name], array)
            trial.require((other[name] != array).any(), f"{name} is the same for another seed")
            twin = starts.setdefault(array[0, :8].tobytes(), name)
            trial.require(twin == name, f"{name} is the same draw as {twin}")
