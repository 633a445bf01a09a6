"""The model, fed a few tokens at a time."""

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Trial, lengths
from seqconform.conformance.checks.check import Case, Cases
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common import language_model
from seqconform.conformance.common.drawing import rarely, with_splits
from seqconform.conformance.common.language_model import Agree, agreement
from seqconform.conformance.common.model_checks import (
    split_matches_forward,
    state_is_reusable,
    steps_match_forward,
)
from seqconform.conformance.common.sizes import unfitted
from seqconform.conformance.prizma.configs import HONOURED, Options, covering, parse
from seqconform.conformance.prizma.fixtures import model_check
from seqconform.conformance.prizma.model import build, logits
from seqconform.conformance.prizma.model_cases import covered, model_cases
from seqconform.conformance.prizma.weights import draw_weights
from seqconform.spec.prizma.weights import weight_layout

_ABLATIONS: tuple[Options, ...] = (
    {"write_mode": "additive"},
    {"use_workspace": False},
    {"use_window": False},
)
_CONSTANT_SURPRISE: Options = {
    **HONOURED,
    "surprise_mode": "constant",
    "surprise_gate": True,
    "n_delta": 1,
}
_STATED_BOUND = 1e-4
_SPARE_BYTES = 256  # what counters and the like may add to a state
_as_stated = model_check.using(agree=lambda trial, oracle: agreement(trial, oracle, _STATED_BOUND))


@st.composite
def step_cases(draw: st.DrawFn) -> Case:
    if draw(rarely(16)):  # steps are slow, so the few long rows are also those with wide windows
        return draw(model_cases(lengths(300, 257), n_layers=(1, 2), window=(40, 130), **HONOURED))
    return draw(model_cases(lengths(33, 3), **HONOURED))


def _ablated() -> list[Cases]:
    """The rows of the pairwise array that have an ablation."""
    return [
        model_cases(lengths(9, 7), (2,), row, window=(2, 3, 5), surprise_mode="norm")
        for row in covering(2)
        if any(each.items() <= row.items() for each in _ABLATIONS)
    ]


test_step = _as_stated(
    "prizma.model.step",
    step_cases(),
    examples=32,
    always=covered(3, lengths(9, 7), **HONOURED),
    user_batch=40,
)(steps_match_forward)
test_step_ablations = _as_stated(
    "prizma.model.step-ablations",
    st.one_of([model_cases(lengths(17, 3), surprise_mode="norm", **each) for each in _ABLATIONS]),
    examples=24,
    always=_ablated,
)(steps_match_forward)
test_step_constant_surprise = _as_stated(
    "prizma.model.step-constant-surprise",
    model_cases(lengths(17, 3), **_CONSTANT_SURPRISE),
    examples=8,
)(steps_match_forward)
_SPLIT = with_splits(model_cases(lengths(300, 2), surprise_mode="norm"), "tokens", axis=1)
test_split = _as_stated("prizma.model.split", _SPLIT, examples=46, user_batch=140)(
    split_matches_forward
)
test_state_reuse = model_check(
    "prizma.model.state-reuse", model_cases(lengths(9, 4)), examples=8, user_batch=8
)(state_is_reusable)


@model_check("prizma.model.requests", model_cases(lengths(9, 2)), examples=8, user_batch=6)
def test_requests(
    trial: Trial, model: Model, tokens: Array, others: Array, agree: Agree, own_arrays: bool = False
) -> None:
    language_model.require_independent_requests(trial, model, tokens, others, agree, own_arrays)
    if trial.loads_weights:
        before = model.forward(tokens)
        twin = trial.model(model.config, {**model.weights, "nf.w": -model.weights["nf.w"]})
        what = "in a second model whose last gain is negated, minus a logit"
        agree(what, -twin.forward(tokens), before)
        agree("once a second model exists, a logit of the first", model.forward(tokens), before)


@model_check(
    "prizma.model.state-bounded",
    # Without positions, since a table of them that grows with use is no part of the state.
    unfitted(
        model_cases(
            st.just(128), n_layers=1, window=(1, 3, 8), chunk=(4, 8), rope=False, learned_pos=False
        ),
        "window",
        "chunk",
    ),
    examples=4,
)
def test_state_bounded(trial: Trial, model: Model, tokens: Array) -> None:
    state, sizes = model.init_state(len(tokens)), []
    for start in range(0, 128, 4):
        _, state = model.steps(tokens[:, start : start + 4], state)
        if start < 32 or start >= 112:  # a buffer that is emptied now and then is still bounded
            sizes.append(model.footprint(state))
    growth = min(sizes[8:]) - max(sizes[:8])
    trial.require(growth <= _SPARE_BYTES, f"from 32 steps to 128 it grew by {growth:,} bytes")
    if model.has("extend"):
        short, long = (
            model.extend(tokens[:, :n], model.init_state(len(tokens)))[1] for n in (32, 128)
        )
        growth = model.footprint(long) - model.footprint(short)
        trial.require(
            growth <= _SPARE_BYTES,
            f"the state of a 128-token prompt holds {growth:,} bytes more than that of 32 tokens",
        )


@model_check("prizma.model.updates", model_cases(lengths(4, 2)), examples=6)
def test_updates(trial: Trial, model: Model, options: Options, tokens: Array, seed: int) -> None:
    config = parse(options)
    fresh = draw_weights(config, np.random.default_rng(seed))
    updated = {
        name: fresh[name] if tensor.role == "parameter" else model.weights[name]
        for name, tensor in weight_layout(config).items()
    }
    twin, agree = build(trial, options, updated), agreement(trial, logits(options, updated, tokens))
    language_model.require_follows_updates(model, twin, updated, tokens, agree)
