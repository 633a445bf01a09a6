"""The model, scoring full rows."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqconform import Array, Oracle, Trial, lengths
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.gradients import require_gradients
from seqconform.conformance.common.language_model import (
    AXES,
    Agree,
    require_causal,
    require_independent_rows,
    require_own_arrays,
)
from seqconform.conformance.common.sizes import Sizes, unfitted
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.numerics import comparator
from seqconform.conformance.prizma.configs import Options, parse
from seqconform.conformance.prizma.fixtures import model_check
from seqconform.conformance.prizma.ladders import model_gradient_sizes
from seqconform.conformance.prizma.model import build, logits
from seqconform.conformance.prizma.model_cases import covered, model_cases
from seqconform.conformance.prizma.weights import draw_buffers
from seqconform.spec.prizma import equations
from seqconform.spec.prizma.weights import parameter_count, weight_layout
from seqconform.spec.tensor import Weights, parameters

_GRADIENT_GROUPS = 8


def require_logits(trial: Trial, options: Options, weights: Weights, tokens: Array) -> None:
    found = build(trial, options, weights).forward(tokens)
    trial.close("a logit", found, logits(options, weights, tokens), AXES)


test_output = model_check(
    "prizma.model.output",
    model_cases(lengths(33)) | model_cases(lengths(1030, 63)),
    examples=66,
    always=covered(2, lengths(33, 7)),
    user_rows=300,
)(require_logits)


@model_check(
    "prizma.model.feature-buffers",
    model_cases(
        lengths(9, 3),
        feat_map=("quad2", "quad2_lowrank", "rand_linear"),
        n_layers=2,
        n_delta=1,
        use_workspace=True,
    ),
    examples=6,
)
def test_feature_buffers(
    trial: Trial, options: Options, weights: Weights, tokens: Array, seed: int
) -> None:
    config, rng = parse(options), np.random.default_rng(seed)
    others = {
        f"blocks.{layer}.{name}": array
        for layer in range(config.n_layers)
        for name, array in draw_buffers(config, rng).items()
    }
    require_logits(trial, options, {**weights, **others}, tokens)


@model_check(
    "prizma.model.gradients",
    model_cases(lengths(17, 3), n_layers=(1, 1, 2), chunk=(64, 2, 3, 8)),
    examples=24,
    always=lambda: [*covered(2, lengths(9, 7), n_layers=(1, 2))(), *model_gradient_sizes()],
    user_batch=8,
)
def test_gradients(
    trial: Trial,
    model: Model,
    options: Options,
    tokens: Array,
    oracle: Oracle,
    seed: int,
    rung: Sizes | None = None,
) -> None:
    config, weights = parse(options), model.weights

    def backward(cotangents: list[Array | None], layout: str) -> Mapping[str, Array]:
        found = model.gradients("forward", tokens, cotangents=cotangents, layout=layout)
        (scored,) = trial.last_results
        trial.close("in training, a logit", scored, oracle, AXES)
        if "tok.weight" not in found and "head.weight" in found:  # one tensor, under either name
            found["tok.weight"] = found["head.weight"]
        return found

    def equation(point: Weights) -> Array:
        return equations.logits(config, {**weights, **point}, tokens)

    at = {name: weights[name] for name in parameters(weight_layout(config))}
    # Neighbours in this order have like gradients, so none hides behind another of its group.
    names = sorted(at, key=lambda name: name.split(".")[2:] or [name])
    groups = [each.tolist() for each in np.array_split(names, _GRADIENT_GROUPS)]
    require_gradients(trial, backward, equation, at, seed, groups, rung=rung)


@model_check("prizma.model.causal", model_cases(lengths(129, 2)), examples=20, user_batch=70)
def test_causal(
    trial: Trial, model: Model, tokens: Array, others: Array, seed: int, agree: Agree
) -> None:
    shared = 1 + seed % (tokens.shape[1] - 1)
    altered = np.concatenate([tokens[:, :shared], others[:, shared:]], axis=1)
    require_causal(trial, model, tokens, altered, agree)


@model_check("prizma.model.rows", model_cases(batches=(2, 3)), examples=12, user_batch=20)
def test_rows(trial: Trial, model: Model, tokens: Array, agree: Agree) -> None:
    require_independent_rows(model, tokens, agree)


@model_check("prizma.model.inputs-unchanged", model_cases(lengths(9, 3)), examples=8, user_batch=4)
def test_inputs_unchanged(trial: Trial, model: Model, tokens: Array) -> None:
    require_own_arrays(trial, model, tokens)


def _require_no_effect(
    trial: Trial, model: Model, tokens: Array, agree: Agree, **changes: Any
) -> None:
    config = parse({**model.config, **changes})
    kept = {name: model.weights[name] for name in weight_layout(config)}
    before = model.forward(tokens)
    after = trial.model(config.model_dump(), kept).forward(tokens)
    what = f"with {', '.join(f'{name}={value}' for name, value in changes.items())}, a logit"
    agree(what, after, before)


@model_check(
    "prizma.model.chunk",
    model_cases(lengths(129, 2), chunk=(1, 2, 5, 16, 32, 128), use_workspace=True),
    examples=18,
)
def test_chunk(trial: Trial, model: Model, tokens: Array, agree: Agree) -> None:
    _require_no_effect(trial, model, tokens, agree, chunk=64)


@model_check(
    "prizma.model.banded",
    model_cases(lengths(129, 2), banded_window=False, use_window=True),
    examples=18,
)
def test_banded(trial: Trial, model: Model, tokens: Array, agree: Agree) -> None:
    _require_no_effect(trial, model, tokens, agree, banded_window=True)


@model_check(
    "prizma.model.product-overrides",
    unfitted(
        model_cases(
            lengths(17, 3),
            n_delta=(2, 3),
            use_workspace=True,
            feat_map=("quad2", "quad2_lowrank", "rand_linear"),
            decoupled_gate=True,
            surprise_gate=True,
        ),
        "n_delta",
    ),
    examples=6,
)
def test_product_overrides(trial: Trial, model: Model, tokens: Array, agree: Agree) -> None:
    _require_no_effect(
        trial, model, tokens, agree, feat_map="none", decoupled_gate=False, surprise_gate=False
    )


@model_check(
    "prizma.model.window-reach",
    unfitted(
        model_cases(
            lengths(65, 63), n_layers=1, short_conv=0, use_workspace=False, use_window=True
        ),
        "T",
        "window",
        "n_layers",
        "short_conv",
    ),
    examples=12,
)
def test_window_reach(
    trial: Trial, model: Model, tokens: Array, others: Array, seed: int, agree: Agree
) -> None:
    window = model.config["window"]
    source = seed % (tokens.shape[1] - window)
    altered = np.where(np.arange(tokens.shape[1]) == source, others, tokens)
    before, after = model.forward(tokens), model.forward(altered)
    last = source + window - 1
    beyond = np.arange(tokens.shape[1])[:, None] > last
    what = f"with token {source} changed, a logit from position {last + 1} on"
    agree(what, np.where(beyond, after, before), before)
    old, new = (logits(model.config, model.weights, each)[:, last] for each in (tokens, altered))
    # The change may be so faint that rounding hides it.
    if (after[:, last] == before[:, last]).all():
        faint = np.abs(new.exact - old.exact).max() < comparator.limit(old)
        trial.require(faint, f"with window={window}, token {last} does not see token {source}")


@model_check("prizma.model.tied", model_cases(lengths(9)), examples=4)
def test_tied(trial: Trial, options: Options, weights: Weights, tokens: Array) -> None:
    tokens = np.maximum(tokens, 1)  # id 0 is never an input, so its row acts only in the head
    table = weights["tok.weight"].copy()
    table[0] = -table[1]
    weights = {**weights, "tok.weight": table, "head.weight": table}
    model = build(trial, options, weights)
    found = model.forward(tokens)
    what = "with embedding 0 set to minus embedding 1, logit 0"
    trial.agree(what, found[..., 0], -found[..., 1], logits(options, weights, tokens), "B T")
    if model.has("trainable"):
        listed = {"tok.weight", "head.weight"} & set(model.call("trainable"))
        trial.require(len(listed) == 1, "trainable() must list the embedding and the head as one")
        with contextlib.suppress(NotOffered):  # the rest of the clause needs no backward pass
            gradients = model.gradients("forward", tokens, cotangents=[np.ones_like(found)])
            trained = gradients[listed.pop()][0].any()
            trial.require(trained, "the embedding gets no gradient from its use as the head")


@model_check("prizma.model.parameters", model_cases(lengths(1)), examples=16, user_batch=1)
def test_parameters(trial: Trial, model: Model, options: Options) -> None:
    found = sum(each.size for each in model.call("trainable").values())
    expected = parameter_count(parse(options))
    trial.require(found == expected, f"the model trains {found:,} parameters, not {expected:,}")
