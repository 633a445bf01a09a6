"""The weights of an untrained model."""

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Trial, check
from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import seeds
from seqconform.conformance.common.statistics import require_moments, require_normal_weights
from seqconform.conformance.prizma.configs import Options, parse
from seqconform.spec.maths import under
from seqconform.spec.prizma.config import INIT_STD
from seqconform.spec.prizma.operations import INIT
from seqconform.spec.prizma.weights import feature_buffers, weight_layout
from seqconform.spec.tensor import layout_problems, parameters

_MAPS = ("quad2", "quad2_lowrank", "rand_linear")


@st.composite
def init_cases(draw: st.DrawFn, maps: tuple[str, ...] = ("none", *_MAPS)) -> Case:
    switches = ("gated", "learned_pos", "out_gate", "state_norm", "decoupled_gate")
    options: Options = dict.fromkeys(switches, draw(st.booleans()))
    options |= {"d_model": draw(st.sampled_from((64, 96))), "max_len": 40}
    options |= {"feat_map": draw(st.sampled_from(maps)), "n_delta": draw(st.sampled_from((1, 2)))}
    options |= {"short_conv": draw(st.sampled_from((4, 0, 7)))}
    return {"options": options, "seed": draw(seeds)}


def initial(trial: Trial, options: Options, seed: int) -> dict[str, Array]:
    config = parse(options)
    weights = trial.call(INIT, config.model_dump(), seed)
    problems = layout_problems(weight_layout(config), {n: x.shape for n, x in weights.items()})
    trial.require(not problems, "; ".join(problems))
    return {"tok.weight": weights.get("head.weight"), **weights}


@check("prizma.init.layout", init_cases(), examples=8)
def test_layout(trial: Trial, options: Options, seed: int) -> None:
    weights, layout = initial(trial, options, seed), weight_layout(parse(options))
    for name, array in weights.items():
        is_float = array.dtype.kind == "f"
        trial.require(is_float != (layout[name].role == "indices"), f"{name} is {array.dtype}")
    if "head.weight" in weights:
        trial.same("against tok.weight, head.weight", weights["head.weight"], weights["tok.weight"])


@check("prizma.init.values", init_cases(), examples=6)
def test_values(trial: Trial, options: Options, seed: int) -> None:
    config, weights = parse(options), initial(trial, options, seed)
    normals = {}
    for name in parameters(weight_layout(config)):
        array = weights[name]
        if ".conv." in name:
            bound = config.short_conv**-0.5
            trial.require(np.abs(array).max() <= bound * (1 + 1e-6), f"{name} exceeds ±{bound:.4g}")
            require_moments(trial, name, array, 0, bound / 3**0.5)
        elif array.ndim == 1:
            constant = float(name.endswith(".w"))
            trial.require((array == constant).all(), f"{name} is not all {constant:g}")
        else:
            normals[name] = array
    require_normal_weights(trial, normals, INIT_STD)


@check("prizma.init.feature-buffers", init_cases(_MAPS), examples=3, needs=_MAPS)
def test_feature_buffers(trial: Trial, options: Options, seed: int) -> None:
    config, weights = parse(options), initial(trial, options, seed)
    buffers, reseeded = under("blocks.0.", weights), initial(trial, options, seed + 1)
    pairs = dict(zip(("feat_I_lr", "feat_J_lr"), np.triu_indices(config.feature_rank), strict=True))
    for name, tensor in feature_buffers(config).items():
        array = buffers[name]
        trial.same(f"against block 0, block 1's {name}", weights[f"blocks.1.{name}"], array)
        trial.same(f"with another seed, {name}", reseeded[f"blocks.0.{name}"], array)
        if name in pairs:
            trial.same(name, array, pairs[name])
        elif tensor.role == "indices":
            trial.require(0 <= array.min() <= array.max() < config.d_h, f"{name} is out of range")
            require_moments(trial, name, array, (config.d_h - 1) / 2, config.d_h / 12**0.5)
        else:
            require_moments(trial, name, array, 0, config.d_h**-0.5)
    if config.feat_map == "quad2":
        squares = np.mean(buffers["feat_I"] == buffers["feat_J"])
        trial.require(squares < 0.5, "feat_I and feat_J are the same draw")
    trial.saw(config.feat_map)


@check("prizma.init.seed", init_cases(), examples=2)
def test_seed(trial: Trial, options: Options, seed: int) -> None:
    first, other, again = (initial(trial, options, each) for each in (seed, seed + 1, seed))
    for name in parameters(weight_layout(parse(options))):
        trial.same(f"with the same seed, {name}", again[name], first[name])
        if first[name].ndim > 1:
            trial.require((other[name] != first[name]).any(), f"{name} does not depend on the seed")
