"""`model.neighbours`: a request whose values overflow spoils no other, in its batch or later.

Tokens cannot be NaN, so one token's embedding is. The model is held to its own results on the same
calls without that token.
"""

from dataclasses import replace

import numpy as np

from seqconform.conformance.checks.check import Check
from seqconform.conformance.checks.fixtures import Fixtures
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.language_model import AXES, Agree, agreement_without_equations
from seqconform.conformance.common.manners import unjudged
from seqconform.conformance.common.model_equations import Config, ModelEquations
from seqconform.conformance.common.sizes import pinned
from seqconform.conformance.core.errors import NotOffered
from seqconform.conformance.numerics.precision import is_float_array
from seqconform.conformance.uses.subject import Subject
from seqconform.spec.tensor import Array, Weights

_SPOILED = 1  # the row that holds the token


def of_a_model(subject: Subject) -> Check:
    def holds(trial: Trial, config: Config, weights: Weights, tokens: Array, agree: Agree) -> None:
        if len(tokens) < 2 or tokens.shape[1] < 4:
            raise NotOffered("it takes too few rows or tokens")
        vocab = trial.model(config, weights).forward(tokens).shape[-1]
        equations = subject.equations
        marker = (
            equations.vocabulary(config).marker if isinstance(equations, ModelEquations) else -1
        )
        words = [each for each in np.unique(tokens).tolist() if each != marker]
        poison, tokens = words[-1], np.where(tokens == words[-1], words[0], tokens)
        spoiled = tokens.copy()
        spoiled[_SPOILED, :2] = poison
        clean: dict[str, Array] = {}
        with unjudged(trial):
            model = trial.model(config, _poisoned(weights, vocab, poison))
            clean = _other_rows(model, tokens, poison)
        if not (clean and all(np.isfinite(each).all() for each in clean.values())):
            raise NotOffered("it refuses an embedding with NaNs, or mixes it into every token's")
        for rows, when in ((spoiled, "beside"), (tokens, "after")):
            found: dict[str, Array] = {}
            with unjudged(trial):
                found = _other_rows(model, rows, poison)
            for call, logits in found.items():
                what = f"{when} a request of NaNs, a logit of {call}"
                if not np.isfinite(logits).all():  # which needs no oracle
                    trial.same(what, logits, clean[call], AXES)
                agree(what, logits, clean[call])

    cases = pinned(subject.cases, B=3, T=8, vocab=31)  # no other size is likely to be 31
    check = subject.check(holds, cases, examples=1, simplest=False, uses_equations=False)
    makers = {"agree": agreement_without_equations, **check.fixtures.makers}
    return replace(check, fixtures=Fixtures(makers))


def _poisoned(weights: Weights, vocab: int, token: int) -> Weights:
    def is_table(array: Array) -> bool:
        return is_float_array(array) and array.ndim == 2 and len(array) == vocab

    row = np.arange(vocab)[:, None] == token
    return {name: np.where(row, np.nan, x) if is_table(x) else x for name, x in weights.items()}


def _other_rows(model: Model, tokens: Array, poison: int) -> dict[str, Array]:
    """By call, the logits of all rows but one. Those of the poisoned token are left out."""
    prompt, token, last = np.split(tokens, [-2, -1], axis=1)
    others = np.delete(np.arange(len(tokens)), _SPOILED)
    found = {"`forward`": model.forward(tokens)}
    feed = model.extend if model.has("extend") else model.steps
    found["a prompt"], state = feed(prompt, model.init_state(len(tokens)))
    found["`step`"], state = model.step(token, state)
    if model.has("select") and model.caller.supports("B", len(others)):
        stepped, _ = model.step(last[others], model.call("select", state, others))
        found["`step` after `select`"] = np.insert(stepped, _SPOILED, 0, axis=0)
    if model.has("extend_padded"):
        first = np.where(np.arange(len(tokens)) == _SPOILED, 0, 1)  # each row's first real column
        mask = np.arange(prompt.shape[1]) >= first[:, None]
        padded, state = model.call("extend_padded", prompt, mask, model.init_state(len(tokens)))
        found["`extend_padded`"] = padded[:, 1:]
        found["`step` after pads"] = model.step(last, state)[0]
    model.keep_only([])  # so that a pool hands the same slots out again
    return {call: np.delete(each[others], poison, axis=-1) for call, each in found.items()}
