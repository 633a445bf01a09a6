"""The feature maps."""

from typing import Any, get_args

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import generators, lengths, normal, seeds, unit_rows
from conformance.common.gradients import require_operation_gradients
from conformance.common.oracle import require_oracle
from conformance.common.purity import require_independent_calls, require_inputs_unchanged
from conformance.harness.check import Case, check
from conformance.harness.trial import Trial
from conformance.prizma.limits import FEATURES, PART_GRADIENT
from conformance.prizma.model_cases import draw_buffers
from spec.prizma.config import FeatureMap, PrizmaConfig
from spec.prizma.equations import feature_map
from spec.prizma.operations import FEATURE_MAP
from spec.tensor import Array

KINDS = get_args(FeatureMap)
CROSSTALK = {"none": 0.142, "quad2": 0.117, "quad2_lowrank": 0.127}
_CROSSTALK_SLACK = 0.006  # the figures are for one draw of the buffers; these are other draws


@st.composite
def feature_cases(draw: st.DrawFn, sizes: tuple[float, ...] = (1.0, 0.3, 3e-6)) -> Case:
    """At a length near 1e-6 the epsilon of the norm counts."""
    config = PrizmaConfig(
        d_model=draw(st.sampled_from((4, 6, 16, 32))),
        n_heads=1,
        feat_map=draw(st.sampled_from(KINDS)),
        feat_n2=draw(st.sampled_from((1, 0, 7, 96, 224))),
        feat_rank=draw(st.sampled_from((1, 3, 0))),
    )
    batch, heads = draw(st.sampled_from(((1, 1), (2, 3), (3, 1))))
    shape = (batch, heads, draw(lengths(129)), config.d_h)
    size, rng = np.float32(draw(st.sampled_from(sizes))), draw(generators)
    x, other_x = (size * unit_rows(normal(rng, shape)) for _ in range(2))
    buffers, other_buffers = (draw_buffers(config, rng) for _ in range(2))
    return {
        "inputs": {"x": x, "kind": config.feat_map, "buffers": buffers},
        "others": {"x": other_x, "kind": config.feat_map, "buffers": other_buffers},
        "seed": draw(seeds),
    }


@check("prizma.feature-map.output", feature_cases(), examples=48)
def test_output(trial: Trial, inputs: dict[str, Any]) -> None:
    x = inputs["x"].copy()
    x[:, :, 2::5] = 0  # a silent key has silent features, not NaNs
    require_oracle(trial, FEATURE_MAP, feature_map, list((inputs | {"x": x}).values()), FEATURES)


@check("prizma.feature-map.gradients", feature_cases(), examples=24)
def test_gradients(trial: Trial, inputs: dict[str, Any], seed: int) -> None:
    arguments = list(inputs.values())
    require_operation_gradients(
        trial, FEATURE_MAP, feature_map, arguments, PART_GRADIENT, seed, results_limit=FEATURES
    )


@check("prizma.feature-map.unit-norm", feature_cases(sizes=(1.0,)), examples=16)
def test_unit_norm(trial: Trial, inputs: dict[str, Any]) -> None:
    found = np.linalg.norm(trial.call(FEATURE_MAP, *inputs.values()).astype(float), axis=-1)
    # The epsilon takes 1e-6 / length off, and a random linear map can make a key short.
    least = np.linalg.norm(
        feature_map(inputs["x"].astype(float), *list(inputs.values())[1:]), axis=-1
    )
    trial.close(
        "the length of a feature vector", found, np.clip(found, least, 1), FEATURES, "B H T"
    )


@st.composite
def key_sets(draw: st.DrawFn, kinds: tuple[str, ...]) -> Case:
    """Eight sets of 128 keys of width 32, each with buffers of its own."""
    kind, rng = draw(st.sampled_from(kinds)), draw(generators)
    config = PrizmaConfig.model_validate({"feat_map": kind, "feat_n2": 224})
    return {
        "kind": kind,
        "keys": unit_rows(normal(rng, (8, 1, 1, 128, config.d_h))),
        "buffers": [draw_buffers(config, rng) for _ in range(8)],
    }


@check("prizma.feature-map.rank", key_sets(KINDS), examples=4, needs=KINDS)
def test_rank(trial: Trial, kind: str, keys: Array, buffers: list[dict[str, Array]]) -> None:
    features = trial.call(FEATURE_MAP, keys[0], kind, buffers[0])[0, 0]
    trial.require(np.isfinite(features).all(), "the features hold a NaN or an infinity")
    rank = np.linalg.matrix_rank(features.astype(float), rtol=1e-4)
    expected = 128 if kind.startswith("quad2") else 32
    # A square-ish random matrix can have a singular value or two below any threshold.
    trial.require(
        expected - 2 * (expected > 32) <= rank <= expected,
        f"128 keys have rank {rank}, not {expected}",
    )
    trial.saw(kind)


@check("prizma.feature-map.crosstalk", key_sets(tuple(CROSSTALK)), examples=3, needs=CROSSTALK)
def test_crosstalk(trial: Trial, kind: str, keys: Array, buffers: list[dict[str, Array]]) -> None:
    cosines = []
    for x, fixed in zip(keys, buffers, strict=True):
        features = unit_rows(trial.call(FEATURE_MAP, x, kind, fixed)[0, 0])
        cosines.append(np.abs(features @ features.T)[np.triu_indices(len(features), 1)])
    found = float(np.mean(cosines))
    trial.require(
        abs(found - CROSSTALK[kind]) < _CROSSTALK_SLACK,
        f"the mean |cosine| is {found:.4f}, not about {CROSSTALK[kind]}",
    )
    trial.saw(kind)


@check("prizma.feature-map.inputs-unchanged", feature_cases(), examples=8)
def test_inputs_unchanged(trial: Trial, inputs: dict[str, Any]) -> None:
    trial.call(FEATURE_MAP, *inputs.values())
    require_inputs_unchanged(trial)


@check("prizma.feature-map.independent-calls", feature_cases(), examples=8)
def test_independent_calls(trial: Trial, inputs: dict[str, Any], others: dict[str, Any]) -> None:
    first, second = list(inputs.values()), list(others.values())
    require_independent_calls(trial, FEATURE_MAP, feature_map, first, second, FEATURES)
