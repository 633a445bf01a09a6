"""The model, fed a few tokens at a time."""

import numpy as np
from hypothesis import strategies as st

from seqconform.conformance.checks.check import Case, Cases, check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common import language_model
from seqconform.conformance.common.drawing import lengths, rarely, splits
from seqconform.conformance.common.sizes import unfitted
from seqconform.conformance.prizma.configs import HONOURED, Options, covering, parse
from seqconform.conformance.prizma.model import EQUATIONS, agreement, build
from seqconform.conformance.prizma.model_cases import covered, model_cases
from seqconform.conformance.prizma.weights import draw_weights
from seqconform.spec.prizma.weights import weight_layout
from seqconform.spec.tensor import Array, Weights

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


def require_steps_match(trial: Trial, options: Options, weights: Weights, tokens: Array) -> None:
    model = build(trial, options, weights)
    whole, agree = model.forward(tokens), agreement(trial, options, weights, tokens, _STATED_BOUND)
    agree("against `forward`, a stepped logit", model.steps(tokens)[0], whole)


@st.composite
def step_cases(draw: st.DrawFn) -> Case:
    if draw(rarely(16)):  # steps are dear, so the few long rows are also those with wide windows
        return draw(model_cases(lengths(300, 257), n_layers=(1, 2), window=(40, 130), **HONOURED))
    return draw(model_cases(lengths(33, 3), **HONOURED))


def _ablated() -> list[Cases]:
    """The rows of the pairwise array that have an ablation."""
    return [
        model_cases(lengths(9, 7), (2,), row, window=(2, 3, 5), surprise_mode="norm")
        for row in covering(2)
        if any(each.items() <= row.items() for each in _ABLATIONS)
    ]


test_step = check(
    "prizma.model.step",
    step_cases(),
    examples=32,
    always=covered(3, lengths(9, 7), **HONOURED),
    user_cases=EQUATIONS.user_batch(40),
)(require_steps_match)
test_step_ablations = check(
    "prizma.model.step-ablations",
    st.one_of([model_cases(lengths(17, 3), surprise_mode="norm", **each) for each in _ABLATIONS]),
    examples=24,
    always=_ablated,
)(require_steps_match)
test_step_constant_surprise = check(
    "prizma.model.step-constant-surprise",
    model_cases(lengths(17, 3), **_CONSTANT_SURPRISE),
    examples=8,
)(require_steps_match)


@st.composite
def split_cases(draw: st.DrawFn) -> Case:
    case = draw(model_cases(lengths(300, 2), surprise_mode="norm"))
    return case | {"pieces": draw(splits(case["tokens"].shape[1]))}


@check("prizma.model.split", split_cases(), examples=46, user_cases=EQUATIONS.user_batch(140))
def test_split(
    trial: Trial, options: Options, weights: Weights, tokens: Array, pieces: list[int]
) -> None:
    model = build(trial, options, weights)
    joined = language_model.in_pieces(model, tokens, pieces)
    agree = agreement(trial, options, weights, tokens, _STATED_BOUND)
    agree("against `forward`, a logit", joined, model.forward(tokens))


@check(
    "prizma.model.requests",
    model_cases(lengths(9, 2)),
    examples=8,
    user_cases=EQUATIONS.user_batch(6),
)
def test_requests(
    trial: Trial,
    options: Options,
    weights: Weights,
    tokens: Array,
    others: Array,
    own_arrays: bool = False,
) -> None:
    model, agree = build(trial, options, weights), agreement(trial, options, weights, tokens)
    language_model.require_independent_requests(model, tokens, others, agree, own_arrays)
    if trial.loads_weights:
        before = model.forward(tokens)
        twin = build(trial, options, {**weights, "nf.w": -weights["nf.w"]})
        what = "in a second model whose last gain is negated, minus a logit"
        agree(what, -twin.forward(tokens), before)
        what = "once a second model exists, a logit of the first"
        agree(what, model.forward(tokens), before)


@check(
    "prizma.model.state-reuse",
    model_cases(lengths(9, 4)),
    examples=8,
    user_cases=EQUATIONS.user_batch(8),
)
def test_state_reuse(
    trial: Trial, options: Options, weights: Weights, tokens: Array, others: Array
) -> None:
    model, agree = build(trial, options, weights), agreement(trial, options, weights, tokens)
    language_model.require_reusable_state(model, tokens, others, agree)


@check(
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
def test_state_bounded(trial: Trial, options: Options, weights: Weights, tokens: Array) -> None:
    model = build(trial, options, weights)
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


@check("prizma.model.updates", model_cases(lengths(4, 2)), examples=6)
def test_updates(
    trial: Trial, options: Options, weights: Weights, tokens: Array, seed: int
) -> None:
    config = parse(options)
    fresh = draw_weights(config, np.random.default_rng(seed))
    updated = {
        name: fresh[name] if tensor.role == "parameter" else weights[name]
        for name, tensor in weight_layout(config).items()
    }
    model, twin = build(trial, options, weights), build(trial, options, updated)
    agree = agreement(trial, options, updated, tokens)
    language_model.require_follows_updates(model, twin, updated, tokens, agree)
