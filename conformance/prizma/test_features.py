"""The feature maps."""

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Inputs, Trial, check, normal, unit_rows
from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import generators
from seqconform.conformance.prizma.part_cases import KINDS, feature_cases
from seqconform.conformance.prizma.parts import FEATURES
from seqconform.conformance.prizma.weights import draw_buffers
from seqconform.spec.prizma.config import PrizmaConfig
from seqconform.spec.prizma.operations import FEATURE_MAP

CROSSTALK = {"none": 0.142, "quad2": 0.117, "quad2_lowrank": 0.127}
_CROSSTALK_SPREAD = 0.006  # the figures are for one draw of the buffers; these are other draws


@check("prizma.feature-map.output", feature_cases(), examples=48)
def test_output(trial: Trial, inputs: Inputs) -> None:
    x = inputs["x"].copy()
    x[:, :, 2::5] = 0  # a silent key has silent features, not NaNs
    FEATURES.require_equation(trial, inputs | {"x": x})


@check("prizma.feature-map.unit-norm", feature_cases(scales=(1.0,)), examples=16)
def test_unit_norm(trial: Trial, inputs: Inputs) -> None:
    found = np.linalg.norm(FEATURES.call(trial, inputs).astype(float), axis=-1)
    oracle = FEATURES.oracle(inputs).map(lambda features: np.linalg.norm(features, axis=-1))
    # The epsilon takes 1e-6 / length off, and a random linear map can make a key short.
    nearest = np.clip(found, oracle.exact, 1)
    trial.agree("the length of a feature vector", found, nearest, oracle, "B H T")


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


@check("prizma.feature-map.rank", key_sets(KINDS), examples=4, needs=KINDS, float32_only=True)
def test_rank(trial: Trial, kind: str, keys: Array, buffers: list[dict[str, Array]]) -> None:
    features = trial.call(FEATURE_MAP, keys[0], kind, buffers[0])[0, 0]
    trial.require(np.isfinite(features).all(), "the features hold a NaN or an infinity")
    rank = np.linalg.matrix_rank(features.astype(float), rtol=1e-4)
    expected = 128 if kind.startswith("quad2") else 32
    # A square-ish random matrix can have a singular value or two below any threshold.
    least = expected - 2 if expected > 32 else expected
    trial.require(least <= rank <= expected, f"128 keys have rank {rank}, not {expected}")
    trial.saw(kind)


@check("prizma.feature-map.crosstalk", key_sets(tuple(CROSSTALK)), examples=3, needs=CROSSTALK)
def test_crosstalk(trial: Trial, kind: str, keys: Array, buffers: list[dict[str, Array]]) -> None:
    cosines = []
    for x, fixed in zip(keys, buffers, strict=True):
        features = unit_rows(trial.call(FEATURE_MAP, x, kind, fixed)[0, 0])
        cosines.append(np.abs(features @ features.T)[np.triu_indices(len(features), 1)])
    found = float(np.mean(cosines))
    trial.require(
        abs(found - CROSSTALK[kind]) < _CROSSTALK_SPREAD,
        f"the mean |cosine| is {found:.4f}, not about {CROSSTALK[kind]}",
    )
    trial.saw(kind)
