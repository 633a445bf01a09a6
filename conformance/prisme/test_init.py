"""The initial weights, and how many there are."""

from hypothesis import strategies as st

from seqconform import Ladder, Trial, check
from seqconform.conformance.common.drawing import named, seeds
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.statistics import require_normal_weights
from seqconform.conformance.prisme.configs import GROUPED, WIDE_WORKSPACES, configs
from seqconform.conformance.prisme.ladders import BILLIONS
from seqconform.spec.prisme.config import INIT_STD, PRESETS, PrismeConfig
from seqconform.spec.prisme.operations import INIT, PARAMETER_COUNT
from seqconform.spec.prisme.weights import (
    backbone_count,
    brief_workspace_count,
    weight_layout,
    workspace_count,
)
from seqconform.spec.tensor import layout_problems

_OUTPUT = "readout.out_proj.weight"
_HEADS = "controller.heads.weight"
_PUBLISHED = {"103M": 2_631_173, "459M": 10_505_221, "1.18B": 21_655_813}
_BRIEF = {"103M": 3_088_260, "459M": 12_336_900, "1.18B": 25_779_844}

_PRESETS = st.sampled_from([{"preset": name} for name in PRESETS])
_SIZES = named(
    config=configs(workspaces=WIDE_WORKSPACES, budgets=(8, 0, 3)).map(PrismeConfig.model_dump)
)
_WIDE = configs(heads=GROUPED[3:], workspaces=((96, 2, 70),), layers=(2,))
_DRAWS = named(config=_WIDE.map(PrismeConfig.model_dump), seed=seeds)


@check("prisme.init.zero-output", _DRAWS, examples=1)
def test_zero_output(trial: Trial, config: Config, seed: int) -> None:
    weights = trial.call(INIT, config, seed)
    trial.require(_OUTPUT in weights, f"there is no {_OUTPUT}")
    trial.require(not weights[_OUTPUT].any(), f"{_OUTPUT} is not zero")


@check("prisme.init.values", _DRAWS, examples=1)
def test_values(trial: Trial, config: Config, seed: int) -> None:
    weights, other, again = (trial.call(INIT, config, each) for each in (seed, seed ^ 1, seed))
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    problems = layout_problems(weight_layout(PrismeConfig(**config)), shapes)
    trial.require(not problems, "; ".join(problems[:3]))
    drawn = {}
    for name, tensor in weights.items():
        trial.same(f"with the same seed, {name}", again[name], tensor)
        if name.endswith(("norm.weight", "bias")):
            value = float(name.endswith("weight"))
            trial.require((tensor == value).all(), f"{name} is not all {value:g}")
        elif name == _HEADS and not tensor.any():
            trial.require(not other[name].any(), f"{name} is zero for one seed but not for another")
        elif name != _OUTPUT:
            trial.require((other[name] != tensor).any(), f"{name} does not depend on the seed")
            drawn[name] = tensor
    require_normal_weights(trial, drawn, INIT_STD)


def _require_count(trial: Trial, what: str, found: object, expected: int) -> None:
    holds = type(found) is int and found == expected
    trial.require(holds, f"{what} has {found!r} parameters, not {expected}")


@check("prisme.count.published", _PRESETS, examples=len(PRESETS))
def test_published(trial: Trial, preset: str) -> None:
    found = trial.call(PARAMETER_COUNT, PRESETS[preset].model_dump())[1]
    _require_count(trial, f"the workspace of {preset}", found, _PUBLISHED[preset])


@check("prisme.count.workspace", _SIZES, examples=6, always=Ladder({}, BILLIONS).over(_SIZES))
def test_workspace(trial: Trial, config: Config) -> None:
    found = trial.call(PARAMETER_COUNT, config)[1]
    _require_count(trial, "the workspace", found, workspace_count(PrismeConfig(**config)))


@check("prisme.count.backbone", _SIZES, examples=6, always=Ladder({}, BILLIONS).over(_SIZES))
def test_backbone(trial: Trial, config: Config) -> None:
    found = trial.call(PARAMETER_COUNT, config)[0]
    _require_count(trial, "the backbone", found, backbone_count(PrismeConfig(**config)))


@check("prisme.count.brief", _PRESETS, examples=len(PRESETS))
def test_brief(trial: Trial, preset: str) -> None:
    count = brief_workspace_count(PRESETS[preset])
    trial.require(count == _BRIEF[preset], f"at {preset} the brief's formula gives {count}")
