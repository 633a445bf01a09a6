"""The model's three observations and its gradients against the equations."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from seqconform.conformance.checks.check import check
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.effects import require_moved
from seqconform.conformance.common.gradients import require_gradients
from seqconform.conformance.common.language_model import AXES, agreement
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.common.weights import matching, replaced, scaled, zeroed
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.thretnet.configs import OPTIONS, Config
from seqconform.conformance.thretnet.ladders import model_gradient_rungs
from seqconform.conformance.thretnet.model import (
    EQUATIONS,
    at_work,
    logits,
    observed,
    weights_of,
)
from seqconform.conformance.thretnet.model_cases import LAYOUTS, Batch, model_cases
from seqconform.conformance.thretnet.weights import model_weights
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.tensor import Array, Weights
from seqconform.spec.thretnet.geometry import WIDTH

LONG = 270  # past the integers that bfloat16 holds, with regions of more than 64 tokens
_SHORT, _LOUD = 8, 32
_KINDS = (
    *(
        ["embedding*", "final_norm*", "vocab_out*"],
        ["class*", "vocab_in*"],
        ["*.read.*"],
        ["*.meta_*"],
    ),
    *(["*.write.*"], ["*.reduction", "*.output"], ["*.memory_*"], ["*.mlp_*"]),
)
STEPS = 7  # the most single steps that a row is given


def _continued(model: Model, tokens: Array, state: Handle) -> Array:
    """Step through the last tokens, and through the others too if the model has no `extend`."""
    bulk = tokens.shape[1] - STEPS
    if bulk <= 0 or not model.has("extend"):
        return model.steps(tokens, state)[0]
    head, state = model.extend(tokens[:, :bulk], state)
    return np.concatenate([head, model.steps(tokens[:, bulk:], state)[0]], axis=1)


@check(
    "thretnet.model.parallel",
    model_cases(
        Batch(LAYOUTS),
        Batch(LAYOUTS[1:4], 1),
        Batch(("complete", "one EOR"), 19, faint=True),
        Batch(length=LONG),
    ),
    examples=4,
    simplest=False,
    user_cases=EQUATIONS.user_rows(40),
)
def test_parallel(
    trial: Trial, config: Config, seed: int, tokens: Array, faint: bool = False
) -> None:
    """Short rows run again with MLPs that make up the stream, so a small fault in one shows."""
    usual = weights_of(trial, config, seed, faint=faint)
    loud = (
        [scaled(usual, _LOUD, "*mlp_down*")]
        if tokens.shape[1] <= _SHORT and not trial.own_weights
        else []
    )
    for weights in (usual, *loud):
        found = trial.model(config, weights).forward(tokens)
        trial.close("a logit", found, logits(config, weights, tokens), AXES)


@check(
    "thretnet.model.recurrent",
    model_cases(Batch(LAYOUTS[:3], 7), Batch(length=6, faint=True), Batch(LAYOUTS[:2], 90)),
    examples=3,
    simplest=False,
    user_cases=EQUATIONS.user_rows(40),
)
def test_recurrent(
    trial: Trial, config: Config, seed: int, tokens: Array, faint: bool = False
) -> None:
    weights = weights_of(trial, config, seed, faint=faint)
    model = trial.model(config, weights)
    found = _continued(model, tokens, model.init_state(len(tokens)))
    trial.close("a logit", found, logits(config, weights, tokens, 0), AXES)


@check(
    "thretnet.model.cached",
    model_cases(Batch(LAYOUTS[:4], 7), Batch(length=100), options=OPTIONS[:2]),
    examples=2,
    simplest=False,
    user_cases=EQUATIONS.user_rows(20),
)
def test_cached(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    """The short rows are in different regions when the prefill ends, and move on after it."""
    weights, prefix = weights_of(trial, config, seed), tokens.shape[1] - 4
    model = trial.model(config, weights)
    head, state = model.call("prefill", tokens[:, :prefix])
    found = np.concatenate([head, model.steps(tokens[:, prefix:], state)[0]], axis=1)
    trial.close("a logit", found, logits(config, weights, tokens, prefix), AXES)


@check(
    "thretnet.model.gradient",
    model_cases(Batch(LAYOUTS[:2]), options=OPTIONS[:2]),
    examples=2,  # one direction all but misses about one of the 612 tensors in a hundred
    simplest=False,
    always=model_gradient_rungs,
    user_cases=EQUATIONS.user_batch(8),
)
def test_gradient(
    trial: Trial,
    config: Config,
    seed: int,
    tokens: Array,
    active: Sequence[int] = (),
    rung: Sizes | None = None,
) -> None:
    """With few layers at work, each kind of tensor can move on its own."""
    weights = weights_of(trial, config, seed, active)
    model, names = trial.model(config, weights), at_work(weights)

    def backward(cotangents: list[Array | None], layout: str) -> Mapping[str, Array]:
        return model.gradients("forward", tokens, cotangents=cotangents, layout=layout)

    def equation(point: Weights) -> Array:
        return observed(
            config, {names[name]: point[name] for name in point}, tokens, tokens.shape[1]
        )

    at = {name: weights[name] for name in names}
    groups = [matching(at, *kind) for kind in (_KINDS if active else [["*"]])]
    require_gradients(trial, backward, equation, at, seed, groups, rung=rung)


def _far_above_epsilon(weights: Weights) -> dict[str, Array]:
    """Make every read so large that the head norm's epsilon is below float32's rounding.

    Each query is a multiple of its own token's key, so a bank's first read cannot cancel.
    """
    size = within_range(2.0**16)
    loud = replaced(weights, lambda a: a * size / np.abs(a).max(), "*memory_norm*")
    loud = replaced(loud, lambda _: np.eye(WIDTH) / size**2, "*.read.*")
    return zeroed(loud, "*.key*", "*meta_query*")


@check(
    "thretnet.model.distinct-forms", model_cases(), examples=1, simplest=False, float32_only=True
)
def test_distinct_forms(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    """At a coarser precision, rounding alone would set the forms apart."""
    weights, prefix = model_weights(config, seed), tokens.shape[1] - 2
    for epsilon_matters in (True, False):
        weights = weights if epsilon_matters else _far_above_epsilon(weights)
        model, oracle = trial.model(config, weights), logits(config, weights, tokens)
        forms = {"parallel": model.forward(tokens), "recurrent": model.steps(tokens)[0]}
        if model.has("prefill"):
            _, state = model.call("prefill", tokens[:, :prefix])
            forms["cached"] = model.steps(tokens[:, prefix:], state)[0]
        later = {name: found[:, -2:] for name, found in forms.items()}
        for one, other in itertools.combinations(later, 2):
            if epsilon_matters:
                alike = f"the {one} and {other} logits are alike where epsilon matters"
                require_moved(trial, later[one], later[other], alike)
            else:
                what = f"against the {other} one where epsilon does not matter, a {one} logit"
                agreement(trial, oracle)(what, later[one], later[other])
