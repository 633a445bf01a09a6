"""Properties of any language model. Most compare it with itself, so they need no known weights."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import spans
from seqconform.conformance.common.model_equations import Config, Judge, ModelEquations, Vocabulary
from seqconform.conformance.common.sizes import Sizes, repeat_seconds
from seqconform.conformance.core.errors import Inexact, NotOffered
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.comparator import Limited, rms
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.conformance.worker.wire import Handle, leaves
from seqconform.spec.tensor import Array, Weights

AXES = "B T vocab"
_FAR_LARGER = 4
_LATE = 70  # tokens before the end: past the few that a cache's key may take from there
_LAYERS = 16  # by so much may a model's layers magnify float32's rounding
_DECODED = (1, 1, 1, 1, 1, 1, 4, 1, 1)  # a row's last calls: in 8,200 tokens, steps pass 8,192
Agree: TypeAlias = Callable[[str, Array, Array], None]
"""`agree(what, actual, expected)` requires two sets of a model's own logits to match."""


def agreement(trial: Trial, logits: Oracle, stated: float | None = None) -> Agree:
    """Match within the limit of the oracle's `logits`, or within a bound that the document states.

    A model that keeps its own weights has logits of another size, so its limit is scaled to them.
    So is that of one whose logits are far larger than ours, which is for other clauses to judge.
    A stated bound is absolute, and the user's weights may give logits of any size, so there the
    limit is the oracle's too.
    """
    stated = stated if trial.own_weights is None else None

    def agree(what: str, actual: Array, expected: Array) -> None:
        like, size = logits, rms(expected)
        # Equal results need no oracle, and it is the dear part.
        if not np.array_equal(actual, expected) and (
            not trial.loads_weights or size > _FAR_LARGER * rms(logits.exact) > 0
        ):
            like = logits.map(lambda each: each * (size / rms(logits.exact)))
        trial.agree(what, actual, expected, like, AXES, stated)

    return agree


def agreement_without_equations(trial: Trial) -> Agree:
    """Match within a share of the logits' size: 3e-4 in float32, and otherwise the least limit."""
    declared = precision.current()
    share = (
        declared.multiple * declared.least_error * (_LAYERS if declared.name == "float32" else 1)
    )

    def agree(what: str, actual: Array, expected: Array) -> None:
        limits = share * float(np.abs(expected).max()), share * rms(expected)
        trial.agree(what, actual, expected, Limited(expected, *limits), AXES)

    return agree


def judged_by(logits: Oracle) -> Judge:
    return lambda trial, what, found: trial.close(what, found, logits, AXES)


def retrying(
    trial: Trial,
    compare: Callable[..., None],
    attempts: Iterable[Sequence[Array]],
    may_be_chance: Callable[[Inexact], bool] = lambda inexact: True,
) -> None:
    """Run `compare(*tokens)` on each attempt's tokens until it holds. A fault shows on them all."""
    *earlier, last = attempts
    for tokens in earlier:
        measured = len(trial.margins)
        try:
            return compare(*tokens)
        except Inexact as inexact:
            if not may_be_chance(inexact):
                raise
        del trial.margins[measured:]
    compare(*last)


def require_causal(trial: Trial, model: Model, tokens: Array, altered: Array, agree: Agree) -> None:
    """`altered` starts as `tokens` does. Neither its later tokens nor their absence may matter."""
    shared = int(np.argmax((tokens != altered).any(axis=0)))
    before, after = model.forward(tokens), model.forward(altered)
    what = f"with tokens changed from position {shared} on, an earlier logit"
    agree(what, after[:, :shared], before[:, :shared])
    what = f"with the rows cut to {shared} tokens, a logit"
    agree(what, model.forward(tokens[:, :shared]), before[:, :shared])
    trial.require((before != after).any(), "the logits do not depend on the tokens")


def require_independent_rows(model: Model, tokens: Array, agree: Agree, steps: int = 4) -> None:
    """Each row gets alone what it gets in the batch: in `forward`, and in its first steps."""
    together, stepped = model.forward(tokens), model.steps(tokens[:, :steps])[0]
    rows = np.split(tokens, len(tokens))
    alone = np.concatenate([model.forward(row) for row in rows])
    agree("against each row alone, a logit of the batch", together, alone)
    alone = np.concatenate([model.steps(row[:, :steps])[0] for row in rows])
    agree("against each row alone, a stepped logit of the batch", stepped, alone)


def require_independent_requests(
    trial: Trial, model: Model, tokens: Array, others: Array, agree: Agree, own_arrays: bool = False
) -> None:
    """Two requests of one shape take turns, the second a token behind, with `forward` between.

    A case that was saved before format 3 asks for `own_arrays` too.
    """
    if own_arrays:
        require_own_arrays(trial, model, tokens)
    whole = model.forward(tokens)
    alone = [model.steps(each)[0] for each in (tokens, others)]
    state, other_state = model.init_state(len(tokens)), None
    logits: tuple[list[Array], list[Array]] = ([], [])
    for position in range(tokens.shape[1]):
        latest, state = model.step(tokens[:, position, None], state)
        logits[0].append(latest)
        if position == tokens.shape[1] // 2:
            model.forward(others)
        other_state = other_state or model.init_state(len(others))
        latest, other_state = model.step(others[:, position, None], other_state)
        logits[1].append(latest)
    for turns, expected in zip(logits, alone, strict=True):
        what = "against the same request alone, an interleaved logit"
        agree(what, np.concatenate(turns, axis=1), expected)
    first = model.forward(others)
    again = model.call("forward", tokens, reuse_buffers=True)
    agree("on repeating `forward` after other requests, a logit", again, whole)
    trial.require((first != whole).any(), "different requests got the same logits")


def require_own_arrays(
    trial: Trial, model: Model, tokens: Array, whole_row_methods: Iterable[str] = ()
) -> None:
    """Each method runs twice on one shape. No call may change an argument or an earlier result."""
    returned = {}

    def call(method: str, *arguments: Any) -> Any:
        results = model.call(method, *arguments)
        returned[trial.calls - 1] = method, leaves(results)[0]
        return results

    for rows in (tokens, np.roll(tokens, 1, axis=1)):
        for method in filter(model.has, ("forward", *whole_row_methods)):
            call(method, rows)
        _, state = call("step", rows[:, :1], model.init_state(len(rows)))
        _, state = call("step", rows[:, 1:2], state)
        if model.has("extend") and rows.shape[1] > 2:
            call("extend", rows[:, 2:], state)
    for number, (method, logits) in returned.items():
        if np.isfinite(logits).all() and (kept := trial.reread(number)):
            what = f"after later calls, a logit that `{method}` returned"
            trial.same(what, kept[0], logits, AXES)
    trial.require_inputs_unchanged()


def in_pieces(model: Model, tokens: Array, pieces: Sequence[int]) -> Array:
    """Feed the pieces through `extend`; every other piece of one token goes through `step`."""
    if not model.has("extend"):
        raise NotOffered("the model has no method extend")
    state, logits = model.init_state(len(tokens)), []
    for index, span in enumerate(spans(pieces)):
        feed = model.step if pieces[index] == 1 and index % 2 else model.extend
        latest, state = feed(tokens[:, span], state)
        logits.append(latest)
    return np.concatenate(logits, axis=1)


def require_reusable_state(model: Model, tokens: Array, others: Array, agree: Agree) -> None:
    """Continue one state with `tokens`, then with `others`, then finish the first and repeat it."""
    half = tokens.shape[1] // 2
    straight = model.steps(tokens)[0][:, half:]
    saved = model.steps(tokens[:, :half])[1]
    first, branch = model.step(tokens[:, half, None], saved)
    if branch == saved:
        raise NotOffered("`step` returns the state that it was given, so it updates in place")
    model.steps(others[:, half:], saved)
    if model.has("extend"):
        spare = model.init_state(len(tokens))
        if model.extend(others[:, half:], spare)[1] != spare:  # or it announces updates in place
            model.extend(others[:, half:], saved)
    rest = model.steps(tokens[:, half + 1 :], branch)[0]
    what = "after another continuation of the same state, a logit"
    agree(what, np.concatenate([first, rest], axis=1), straight)
    agree(what, model.steps(tokens[:, half:], saved)[0], straight)


def require_follows_updates(
    model: Model, twin: Model, weights: Weights, tokens: Array, agree: Agree
) -> None:
    """`twin` was built from `weights`. Once those are written into `model`, the two must agree."""
    model.forward(tokens)
    model.steps(tokens)  # whatever it packs or folds is now cached
    model.update(weights)
    what = "after an update of the weights in place, a"
    agree(f"{what} logit", model.forward(tokens), twin.forward(tokens))
    agree(f"{what} stepped logit", model.steps(tokens)[0], twin.steps(tokens)[0])


def require_every_route(
    trial: Trial,
    equations: ModelEquations,
    config: Config,
    weights: Weights,
    tokens: Array,
    rung: Sizes,
) -> None:
    """Score the rows whole, and as a prompt followed by steps and a piece.

    A dear rung names one `route`: `forward`, or the call that takes the prompt. One that is
    `resent` tries a cache of prefixes at its length.
    """
    model, length = trial.model(config, weights), tokens.shape[1]
    route, prompt = rung.get("route"), max(length - sum(_DECODED), (length + 1) // 2)

    judge = functools.cache(functools.partial(equations.judge, config, weights, tokens))

    def require(what: str, logits: Array, prefilled: int) -> None:
        judge(prefilled * equations.two_forms)(trial, what, logits)

    def decoded(logits: list[Array], state: Handle) -> Array:
        for span in spans(_DECODED):
            if (piece := tokens[:, prompt:][:, span]).size:
                feed = model.extend if piece.shape[1] > 1 and model.has("extend") else model.steps
                latest, state = feed(piece, state)
                logits.append(latest)
        return np.concatenate(logits, axis=1)

    if route in (None, "forward") or (route == "prefill" and not model.has("prefill")):
        require("a logit", model.forward(tokens), length)
        if rung.get("repeated"):
            again = trial.repeat(repeat_seconds(of_a_model=True))
            require("on repeating the call, a logit", again, length)
    if route in (None, "prefill") and model.has("prefill"):
        logits, state = model.call("prefill", tokens[:, :prompt])
        require("after `prefill`, a logit", decoded([logits], state), prompt)
    if route in (None, "extend"):
        feed, when = model.extend if model.has("extend") else model.steps, ""
        if rung.get("resent") and model.has("extend"):
            # One call takes the prompt, and an earlier one has had all but a late token of it.
            decoy, pieces = tokens[:, :prompt].copy(), 1
            decoy[:, -_LATE:][:, 0] = _other_word(
                equations.vocabulary(config), decoy[0, -_LATE:][0]
            )
            model.extend(decoy, model.init_state(len(tokens)))
            when = "after a prompt that differs only in one late token, "
        else:
            pieces = 1 + (prompt > 64)
        logits, state = [], model.init_state(len(tokens))
        for piece in np.array_split(tokens[:, :prompt], pieces, axis=1):
            latest, state = feed(piece, state)
            logits.append(latest)
        require(f"{when}a decoded logit", decoded(logits, state), 0)


def _other_word(vocabulary: Vocabulary, token: int) -> int:
    return next((n for n in range(vocabulary.size) if n not in (token, vocabulary.marker)), token)
