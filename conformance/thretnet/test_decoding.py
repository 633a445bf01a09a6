"""The model against itself: however it is called, a row gets the same logits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform.conformance.checks.check import check
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common import language_model
from seqconform.conformance.common.drawing import normal
from seqconform.conformance.common.language_model import Agree, agreement
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.thretnet.configs import OPTIONS, Config
from seqconform.conformance.thretnet.ladders import other_method_rungs
from seqconform.conformance.thretnet.model import EQUATIONS, logits, weights_of
from seqconform.conformance.thretnet.model_cases import LAYOUTS, Batch, model_cases, words
from seqconform.conformance.thretnet.weights import model_weights
from seqconform.spec.tensor import Array
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import INIT_STD
from seqconform.spec.thretnet.weights import weight_layout

UNEVEN = model_cases(Batch(("complete", "empty prompt", "no EOR"), 7), options=OPTIONS[:2])
BRIEF = model_cases(Batch(("empty prompt",), 4))  # it still reaches finalization
_FURTHER_ROWS = 7
_TYPICAL = ThRetNetConfig(vocab=23, classes=13, eor=5).model_dump()
# The median of a dozen random rows. In float32 its limit is about 6% of the logits' RMS.
_TYPICAL_ROW = np.array([[20, 16, 5, 10, 11, 5, 7, 6]])


def _untrained_weights(config: Config) -> dict[str, Array]:
    rng, layout = np.random.default_rng(0), weight_layout(ThRetNetConfig(**config))
    return {
        name: normal(rng, tensor.shape, INIT_STD)
        if len(tensor.shape) == 2
        else np.full(tensor.shape, float(name.endswith("norm.weight")))
        for name, tensor in layout.items()
    }


def _is_deterministic(model: Model, tokens: Array) -> bool:
    """Whether it gives the same bits twice, once it is warm."""
    _, first, second = (
        np.concatenate([model.forward(tokens), model.steps(tokens[:, :2])[0]], 1) for _ in range(3)
    )
    return np.array_equal(first, second)


def despite_chaos(
    trial: Trial,
    config: Config,
    seed: int,
    tokens: Array,
    compare: Callable[..., None],
    same_arithmetic: Model | None = None,
) -> None:
    """Run `compare(tokens, agree=...)`, which holds the model of `seed` to itself.

    A model that keeps its own weights is most likely untrained, and then it magnifies rounding, on
    some rows without bound. It gets the limit of an untrained oracle on a typical row. A difference
    is tried again with other words between the same EORs: only a fault shows on all of them.

    Where both sides are the `same_arithmetic` of one model, they round alike, so there is nothing
    to magnify, and the limit is the usual one.
    """
    attempts, oracle = [tokens], logits(config, weights_of(trial, config, seed), tokens)
    if not trial.loads_weights:
        if not (same_arithmetic and _is_deterministic(same_arithmetic, tokens)):
            oracle = logits(_TYPICAL, _untrained_weights(_TYPICAL), _TYPICAL_ROW)
        fresh = words(np.random.default_rng(seed), config, _FURTHER_ROWS, *tokens.shape)
        attempts += list(np.where(tokens == config["eor"], tokens, fresh))
    compare = partial(compare, agree=language_model.agreement(trial, oracle))
    language_model.retrying(trial, compare, [[rows] for rows in attempts])


def _model(trial: Trial, config: Config, seed: int) -> Model:
    return trial.model(config, weights_of(trial, config, seed))


def _others(config: Config, seed: int, tokens: Array) -> Array:
    """Other words, with the EORs one place later."""
    fresh = words(np.random.default_rng(seed), config, *tokens.shape)
    return np.where(np.roll(tokens, 1, axis=1) == config["eor"], config["eor"], fresh)


def _require_unmoved(
    model: Model, config: Config, seed: int, tokens: Array, what: str, kept: Any
) -> None:
    """The logits of the tokens `kept` stay as they are when the other words change.

    The EORs stay, and so do all shapes. This holds a model with weights of its own as strictly as
    the other comparisons hold one with ours.
    """

    def compare(rows: Array, agree: Agree) -> None:
        fresh = words(np.random.default_rng([seed, 2]), config, *rows.shape)
        altered = np.where(rows == config["eor"], rows, fresh)
        altered[kept] = rows[kept]
        agree(what, model.forward(altered)[kept], model.forward(rows)[kept])
        if len(rows[kept]) < len(rows):  # steps cannot see later tokens, but can see other rows
            stepped = [model.steps(each[:, :3])[0][kept] for each in (altered, rows)]
            agree(f"{what} in a step", *stepped)

    if not model.trial.loads_weights:
        despite_chaos(model.trial, config, seed, tokens, compare, same_arithmetic=model)


@check(
    "thretnet.model.prefill", UNEVEN, examples=1, simplest=False, user_cases=EQUATIONS.user_batch(8)
)
def test_prefill(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    model = _model(trial, config, seed)

    def compare(rows: Array, agree: Agree) -> None:
        found, _ = model.call("prefill", rows)
        agree("against `forward`, a logit", found, model.forward(rows))

    despite_chaos(trial, config, seed, tokens, compare)


@check(
    "thretnet.model.cuts",
    UNEVEN,
    examples=2,
    simplest=False,
    always=other_method_rungs,
    user_cases=EQUATIONS.user_batch(8),
)
def test_cuts(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    model = _model(trial, config, seed)
    schedules = list(filter(model.has, ("forward_by_cuts", "forward_by_regions")))
    if not schedules:
        raise NotOffered("the model has neither forward_by_cuts nor forward_by_regions")

    def compare(rows: Array, agree: Agree) -> None:
        expected = model.forward(rows)
        for method in schedules:
            what = f"against `forward`, a logit of `{method}`"
            agree(what, model.call(method, rows), expected)

    despite_chaos(trial, config, seed, tokens, compare)


@check(
    "thretnet.model.extend",
    model_cases(Batch(LAYOUTS[:3]), pieces=st.sampled_from(([3, 1, 2, 2], [1, 3, 4], [4, 2, 2]))),
    examples=2,
    simplest=False,
    user_cases=EQUATIONS.user_batch(8),
)
def test_extend(trial: Trial, config: Config, seed: int, tokens: Array, pieces: list[int]) -> None:
    model = _model(trial, config, seed)

    def compare(rows: Array, agree: Agree) -> None:
        found, (expected, _) = language_model.in_pieces(model, rows, pieces), model.steps(rows)
        agree("against single steps, a logit", found, expected)

    despite_chaos(trial, config, seed, tokens, compare)


@check(
    "thretnet.model.causal",
    model_cases(Batch(("complete", "adjacent EORs", "no EOR"), 12)),
    examples=1,
    simplest=False,
    user_cases=EQUATIONS.user_batch(8),
)
def test_causal(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    """The rows are in different regions at the change, and gain or lose EORs after it."""
    shared, rng = tokens.shape[1] // 2, np.random.default_rng(seed)
    altered = np.concatenate([tokens[:, :shared], words(rng, config, *tokens[:, shared:].shape)], 1)
    without_eor = ~(tokens == config["eor"]).any(axis=1)
    altered[without_eor, shared] = config["eor"]
    model = _model(trial, config, seed)

    def compare(rows: Array, agree: Agree) -> None:
        altered[:, :shared] = rows[:, :shared]
        language_model.require_causal(model, rows, altered, agree)

    despite_chaos(trial, config, seed, tokens, compare)
    for kept in (1, shared - 1, shared, tokens.shape[1] - 1):
        what = f"with the words changed from position {kept} on, an earlier logit"
        _require_unmoved(model, config, seed, tokens, what, np.s_[:, :kept])


@check(
    "thretnet.model.batch",
    model_cases(Batch(("complete", "adjacent EORs", "no EOR"))),
    examples=1,
    simplest=False,
    user_cases=EQUATIONS.user_batch(8),
)
def test_batch(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    model = _model(trial, config, seed)
    compare = partial(language_model.require_independent_rows, model, steps=3)
    despite_chaos(trial, config, seed, tokens, compare)
    for row in range(min(len(tokens), 3)):
        what = f"with the words of the other rows changed, a logit of row {row}"
        _require_unmoved(model, config, seed, tokens, what, np.s_[row : row + 1])


@check(
    "thretnet.model.requests", BRIEF, examples=1, simplest=False, user_cases=EQUATIONS.user_batch(4)
)
def test_requests(
    trial: Trial, config: Config, seed: int, tokens: Array, own_arrays: bool = False
) -> None:
    model, others = _model(trial, config, seed), _others(config, seed, tokens)

    def compare(rows: Array, agree: Agree) -> None:
        language_model.require_independent_requests(model, rows, others, agree, own_arrays)

    despite_chaos(trial, config, seed, tokens, compare, same_arithmetic=model)


@check(
    "thretnet.model.state-reuse",
    BRIEF,
    examples=1,
    simplest=False,
    user_cases=EQUATIONS.user_batch(4),
)
def test_state_reuse(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    others = words(np.random.default_rng(seed), config, *tokens.shape)
    model = _model(trial, config, seed)

    def compare(rows: Array, agree: Agree) -> None:
        language_model.require_reusable_state(model, rows, others, agree)

    despite_chaos(trial, config, seed, tokens, compare, same_arithmetic=model)


@check("thretnet.model.updates", BRIEF, examples=1, simplest=False)
def test_updates(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    model, twin = _model(trial, config, seed + 1), _model(trial, config, seed)
    weights = model_weights(config, seed)
    agree = agreement(trial, logits(config, weights, tokens))
    language_model.require_follows_updates(model, twin, weights, tokens, agree)


@check(
    "thretnet.model.inputs-unchanged",
    BRIEF,
    examples=1,
    simplest=False,
    user_cases=EQUATIONS.user_batch(4),
)
def test_inputs_unchanged(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    model = _model(trial, config, seed)
    if model.has("generate"):
        model.call("generate", tokens, 1)
    language_model.require_own_arrays(
        model, tokens, ("prefill", "forward_by_cuts", "forward_by_regions")
    )
