"""The decoder alone."""

from functools import partial

import numpy as np
from hypothesis import strategies as st

from seqconform import Inputs, Trial, check, check_each, lengths
from seqconform.conformance.common.drawing import other_tokens
from seqconform.conformance.common.language_model import AXES
from seqconform.conformance.common.weights import matching
from seqconform.conformance.prisme.configs import GROUPED, STATED_HEADS, UNGROUPED
from seqconform.conformance.prisme.part_cases import backbone_cases, with_bad_tokens
from seqconform.conformance.prisme.parts import BACKBONE
from seqconform.conformance.prisme.weights import BRANCHES

test_one_feature = check_each(
    {
        "prisme.backbone.tied": backbone_cases(
            neutral=True,
            silence=BRANCHES,
            layers=(1,),
            length=lengths(4),
            heads=UNGROUPED[:2],
            vocabs=(13, 300, 33_000),
        ),
        "prisme.backbone.rotary-pairs": backbone_cases(length=lengths(33, 2), layers=(1,)),
        "prisme.backbone.grouped-heads": backbone_cases(heads=GROUPED, layers=(1,)),
        "prisme.backbone.norm-epsilon": backbone_cases(scales=(1e-3, 1e-4, 1e-2)),
    },
    examples=4,
)(BACKBONE.require_equation)
test_equations = check_each(
    {
        "prisme.backbone.layers": backbone_cases(
            neutral=True, length=st.sampled_from((2, 1, 5, 16, 33, 65, 130, 7, 9, 3))
        ),
        "prisme.backbone.equations": backbone_cases(
            length=st.sampled_from((2, 1, 8, 17, 31, 64, 129, 257, 530, 4))
        ),
    },
    examples=10,
)(BACKBONE.require_equation)
test_long_rows = check(
    "prisme.backbone.long-rows",
    backbone_cases(neutral=True, length=st.just(2100), layers=(1,), heads=UNGROUPED[:1]),
    examples=0,
)(BACKBONE.require_equation)


@check(
    "prisme.backbone.rotary",
    backbone_cases(
        neutral=True,
        all_channels=True,
        heads=STATED_HEADS,
        layers=(1,),
        length=st.sampled_from((2, 40, 300)),
    ),
    examples=3,
)
def test_rotary(trial: Trial, inputs: Inputs) -> None:
    """Turning neighbours together is also RoPE. It is ours with each head's rows reordered."""
    weights, width = dict(inputs["weights"]), inputs["config"]["head_dim"]
    for name in matching(weights, "*[qk]_proj*"):
        pairs = weights[name].reshape(-1, width // 2, 2, weights[name].shape[1])
        weights[name] = pairs.swapaxes(1, 2).reshape(weights[name].shape)
    logits = BACKBONE.call(trial, inputs)
    oracle = min(
        (BACKBONE.oracle(each) for each in (inputs, inputs | {"weights": weights})),
        key=lambda each: np.abs(logits - each.exact).max(),
    )
    trial.close("logits", logits, oracle, AXES)


@check(
    "prisme.backbone.causal",
    backbone_cases(length=st.sampled_from((2, 5, 17, 70, 260)), sharpness=(1.0,)),
    examples=5,
)
def test_causal(trial: Trial, inputs: Inputs, seed: int) -> None:
    rng, tokens = np.random.default_rng(seed), inputs["tokens"]
    cut, altered = rng.integers(1, tokens.shape[1]), tokens.copy()
    altered[:, cut:] = other_tokens(rng, tokens[:, cut:], inputs["config"]["vocab"])
    earlier, oracle = BACKBONE.call(trial, inputs)[:, :cut], BACKBONE.oracle(inputs)
    for how, rows in (("changed", altered), ("removed", tokens[:, :cut])):
        logits = BACKBONE.call(trial, inputs, tokens=rows)[:, :cut]
        what = f"with the tokens from position {cut} on {how}, an earlier logit"
        trial.agree(what, logits, earlier, oracle, AXES)


@check("prisme.backbone.batch", backbone_cases(batches=(2, 3, 5), sharpness=(1.0,)), examples=3)
def test_batch(trial: Trial, inputs: Inputs) -> None:
    alone = [BACKBONE.call(trial, inputs, tokens=row[None])[0] for row in inputs["tokens"]]
    what = "against each row alone, a logit of the batch"
    trial.agree(what, BACKBONE.call(trial, inputs), np.stack(alone), BACKBONE.oracle(inputs), AXES)


@check("prisme.backbone.bad-token", backbone_cases(layers=(1,)), examples=2)
def test_bad_token(trial: Trial, inputs: Inputs, seed: int) -> None:
    BACKBONE.call(trial, inputs)
    for bad, tokens in with_bad_tokens(inputs["tokens"], inputs["config"]["vocab"], seed):
        attempt = partial(BACKBONE.call, trial, inputs, tokens=tokens)
        trial.refuses(f"the token {bad}", attempt, naming="tokens")
