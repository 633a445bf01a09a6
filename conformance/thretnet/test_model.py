"""The model's three observations and its gradients against the equations."""

import itertools
from collections.abc import Sequence

import numpy as np

from seqconform import Array, Oracle, Trial
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.effects import require_moved
from seqconform.conformance.common.gradients import require_gradients
from seqconform.conformance.common.language_model import AXES, agreement
from seqconform.conformance.common.model_checks import backward_of
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.common.weights import matching, replaced, scaled, zeroed
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.thretnet.configs import OPTIONS
from seqconform.conformance.thretnet.fixtures import model_check
from seqconform.conformance.thretnet.ladders import model_gradient_sizes
from seqconform.conformance.thretnet.model import as_function, logits
from seqconform.conformance.thretnet.model_cases import LAYOUTS, Batch, model_cases
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.tensor import Weights
from seqconform.spec.thretnet.geometry import WIDTH

LONG = 270  # past the integers that bfloat16 holds, with regions of more than 64 tokens
_SHORT, _LOUD = 8, 32
_KINDS = (  # of tensors, each as globs of their names
    *("embedding* final_norm* vocab_out*", "class* vocab_in*", "*.read.*", "*.meta_*"),
    *("*.write.*", "*.reduction *.output", "*.memory_*", "*.mlp_*"),
)
STEPS = 7  # the most single steps that a row is given


def _continued(model: Model, tokens: Array, state: Handle) -> Array:
    """Step through the last tokens, and through the others too if the model has no `extend`."""
    bulk = tokens.shape[1] - STEPS
    if bulk <= 0 or not model.has("extend"):
        return model.steps(tokens, state)[0]
    head, state = model.extend(tokens[:, :bulk], state)
    return np.concatenate([head, model.steps(tokens[:, bulk:], state)[0]], axis=1)


@model_check(
    "thretnet.model.parallel",
    model_cases(
        Batch(LAYOUTS),
        Batch(LAYOUTS[1:4], 1),
        Batch(("complete", "one EOR"), 19, faint=True),
        Batch(length=LONG),
    ),
    examples=4,
    user_rows=40,
)
def test_parallel(
    trial: Trial, model: Model, config: Config, tokens: Array, oracle: Oracle
) -> None:
    """Short rows run again with MLPs that make up the stream, so a small fault in one shows."""
    trial.close("a logit", model.forward(tokens), oracle, AXES)
    if tokens.shape[1] <= _SHORT and not trial.own_weights:
        loud = scaled(model.weights, _LOUD, "*mlp_down*")
        found = trial.model(config, loud).forward(tokens)
        trial.close("a logit", found, logits(config, loud, tokens), AXES)


@model_check(
    "thretnet.model.recurrent",
    model_cases(Batch(LAYOUTS[:3], 7), Batch(length=6, faint=True), Batch(LAYOUTS[:2], 90)),
    examples=3,
    user_rows=40,
)
def test_recurrent(trial: Trial, model: Model, config: Config, tokens: Array) -> None:
    found = _continued(model, tokens, model.init_state(len(tokens)))
    trial.close("a logit", found, logits(config, model.weights, tokens, 0), AXES)


@model_check(
    "thretnet.model.cached",
    model_cases(Batch(LAYOUTS[:4], 7), Batch(length=100), options=OPTIONS[:2]),
    examples=2,
    user_rows=20,
)
def test_cached(trial: Trial, model: Model, config: Config, tokens: Array) -> None:
    """The short rows are in different regions when the prefill ends, and move on after it."""
    prefix = tokens.shape[1] - 4
    head, state = model.call("prefill", tokens[:, :prefix])
    found = np.concatenate([head, model.steps(tokens[:, prefix:], state)[0]], axis=1)
    trial.close("a logit", found, logits(config, model.weights, tokens, prefix), AXES)


@model_check(
    "thretnet.model.gradient",
    model_cases(Batch(LAYOUTS[:2]), options=OPTIONS[:2]),
    examples=2,  # one direction all but misses about one of the 612 tensors in a hundred
    simplest=False,
    always=model_gradient_sizes,
    user_batch=8,
)
def test_gradient(
    trial: Trial,
    model: Model,
    config: Config,
    seed: int,
    tokens: Array,
    active: Sequence[int] = (),
    rung: Sizes | None = None,
) -> None:
    """With few layers at work, each kind of tensor can move on its own."""
    equation, at = as_function(config, model.weights, tokens, tokens.shape[1])
    groups = [matching(at, *kind.split()) for kind in (_KINDS if active else ["*"])]
    require_gradients(trial, backward_of(model, tokens), equation, at, seed, groups, rung=rung)


def _far_above_epsilon(weights: Weights) -> dict[str, Array]:
    """Make every read so large that the head norm's epsilon is below float32's rounding.

    Each query is a multiple of its own token's key, so a bank's first read cannot cancel.
    """
    size = within_range(2.0**16)
    loud = replaced(weights, lambda a: a * size / np.abs(a).max(), "*memory_norm*")
    loud = replaced(loud, lambda _: np.eye(WIDTH) / size**2, "*.read.*")
    return zeroed(loud, "*.key*", "*meta_query*")


@model_check("thretnet.model.distinct-forms", model_cases(), float32_only=True)
def test_distinct_forms(trial: Trial, config: Config, weights: Weights, tokens: Array) -> None:
    """At a coarser precision, rounding alone would set the forms apart."""
    prefix = tokens.shape[1] - 2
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
