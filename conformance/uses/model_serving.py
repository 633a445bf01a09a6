"""`model.serving`: the serving scenarios, for a model whose spec has no `serving` clauses.

Each request is held to a fresh model that gets its rows in one call.
"""

import functools

from seqconform.conformance.checks.check import Cases, Check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.language_model import agreement_without_equations
from seqconform.conformance.common.model_equations import Config, Judge, ModelEquations, Vocabulary
from seqconform.conformance.common.server_with_equations import ServerWithEquations
from seqconform.conformance.common.sessions import Load, Session
from seqconform.conformance.common.sizes import pinned
from seqconform.conformance.common.tours import TOURS, toured, walked
from seqconform.conformance.uses.subject import Subject
from seqconform.spec.tensor import Array, Weights

_LOAD = Load(requests=40, steps=70, prefixes=(1, 17, 70), selected=3)
_LONGEST = 100  # tokens: no request is longer than the rows that the spec's own cases then have


def serving(subject: Subject) -> Check:
    def holds(
        trial: Trial, config: Config, weights: Weights, tokens: Array, seed: int, session: Session
    ) -> None:
        vocab = trial.model(config, weights).forward(tokens).shape[-1]
        own_results = ModelEquations(
            lambda config: Vocabulary(vocab, longest=tokens.shape[1]),
            functools.partial(_by_a_fresh_model, trial),
            logits=lambda *rows: None,
            step_clause=lambda config: None,
        )
        ServerWithEquations(trial, own_results, config, weights, seed).play(session)

    cases = pinned(subject.cases, T=_LONGEST)

    def always() -> list[Cases]:
        return [toured(cases, name, _LOAD) for name in TOURS if name != "updates"]

    walks = walked(cases, "prefixes", _LOAD, turns=10)
    return subject.check(
        holds, walks, examples=2, simplest=False, uses_equations=False, always=always
    )


def _by_a_fresh_model(
    trial: Trial, config: Config, weights: Weights, tokens: Array, prefilled: int
) -> Judge:
    with trial.calling():
        model = trial.model(config, weights)
        feed = model.extend if model.has("extend") else model.steps
        own = model.forward(tokens) if prefilled else feed(tokens, model.init_state(len(tokens)))[0]
    agree = agreement_without_equations(trial)
    return lambda _, what, logits: agree(f"against a fresh model, {what}", logits, own)
