"""Generation, and the final EOR that is never consumed."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Trial
from seqconform.conformance.checks.model import Model
from seqconform.conformance.common.language_model import agreement
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.common.weights import matching, replaced, scaled
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.thretnet.configs import OPTIONS
from seqconform.conformance.thretnet.fixtures import model_check
from seqconform.conformance.thretnet.ladders import generation_sizes
from seqconform.conformance.thretnet.model import generation, logits
from seqconform.conformance.thretnet.model_cases import Batch, model_cases, with_eors, words
from seqconform.spec.tensor import Weights
from seqconform.spec.thretnet.banks import PHASES
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.regions import MAX_CONSUMED_EORS

BY_EOR_COUNT = Batch(("no EOR", "one EOR", "complete"), 5)
FINISHED_EARLY = "a row that finished while another went on"
_STREAM = 16  # about the size of the last layer's stream


def _towards_eor(config: Config, weights: Weights, phases: Sequence[str]) -> dict[str, Array]:
    """Weights with which these phases always predict EOR, and the other logits still vary."""
    push = weights["embedding.weight"][config["eor"]] / rms(weights["embedding.weight"])
    pushed = dict(weights) | {f"vocab_out.{phase}.offset": push for phase in phases}
    # This changes none of our logits, and lets the push win where there is no final norm.
    louder = scaled(pushed, _STREAM, "final_norm.*", "vocab_out.*.offset")
    return replaced(louder, lambda scale: (1 + scale) / _STREAM - 1, "vocab_out.*.scale")


@model_check("thretnet.model.final-eor", model_cases(BY_EOR_COUNT))
def test_final_eor(
    trial: Trial, config: Config, weights: Weights, seed: int, tokens: Array
) -> None:
    """A state shows what it has consumed in the logits of one more token."""
    weights, eor = _towards_eor(config, weights, PHASES), config["eor"]
    # The document lets one vocabulary shock serve in both places, under either name.
    for name in matching(weights, "vocab_out.*"):
        weights[name.replace("vocab_out", "vocab_in")] = weights[name]
    model = trial.model(config, weights)
    probe = words(np.random.default_rng(seed), config, 1, 1)
    for row in np.split(tokens, len(tokens)):
        to_consume = [eor] * (MAX_CONSUMED_EORS - int((row == eor).sum()))
        generated, state = model.call(generation(model), row, 5)
        trial.require(
            generated == [[*to_consume, eor]],
            f"after {row[0].tolist()}, a model that always predicts EOR generated {generated}",
        )
        nothing, prefilled = model.call(generation(model), row, 0)
        trial.require(nothing == [[]], f"with a limit of 0 it generated {nothing}")
        expected, _ = model.steps(np.array([[*to_consume, probe.item()]]), prefilled)
        what = "against a state that has not consumed the final EOR, the next token's logit"
        oracle = logits(config, weights, row)
        agreement(trial, oracle)(what, model.step(probe, state)[0], expected[:, -1:])


@model_check(
    "thretnet.model.generate",
    model_cases(BY_EOR_COUNT, options=OPTIONS[:2], pushed=st.sampled_from((PHASES[1:], PHASES))),
    examples=2,
    needs=(FINISHED_EARLY,),
    always=generation_sizes,
)
def test_generate(
    trial: Trial,
    config: Config,
    seed: int,
    weights: Weights,
    tokens: Array,
    pushed: Sequence[str] = (),
    rung: Sizes | None = None,
) -> None:
    """The oracle follows the tokens that were generated, so a near tie cannot part the two."""
    weights = _towards_eor(config, weights, pushed)
    model, parsed = trial.model(config, weights), ThRetNetConfig(**config)
    limit = (rung or {}).get("limit", 2 if len(pushed) == len(PHASES) else 3)
    generated, state = model.call(generation(model), tokens, limit)
    trial.require(len(generated) == len(tokens), f"it generated {generated}: not a list per row")
    probes = words(np.random.default_rng(seed), config, len(tokens), 1)
    probed, _ = model.step(probes, state)
    for row, new, probe, found in zip(tokens.tolist(), generated, probes, probed, strict=True):
        eors = (row + new).count(parsed.eor)
        finished = eors == MAX_CONSUMED_EORS + 1 and new[-1] == parsed.eor
        trial.require(
            len(new) <= limit if finished else len(new) == limit and eors <= MAX_CONSUMED_EORS,
            f"after {row}, with a limit of {limit}, it generated {new}",
        )
        consumed = np.array([[*row, *(new[:-1] if finished else new), *probe]])
        oracle = logits(config, weights, consumed, len(row))[0]
        emitted = oracle.exact[len(row) - 1 :][: len(new)]
        chosen, what = emitted[np.arange(len(new)), new], "against the largest, an emitted logit"
        trial.agree(what, chosen, emitted.max(-1), oracle, "T")
        what = "from the returned state, the next token's logit"
        trial.agree(what, found, oracle.exact[-1:], oracle)
        trial.saw(FINISHED_EARLY, len(new) < max(map(len, generated)))


@model_check("thretnet.model.third-eor", model_cases(Batch(("no EOR",), 4)))
def test_third_eor(trial: Trial, model: Model, config: Config, tokens: Array) -> None:
    """Only the second row has one, as its last token."""
    rows = with_eors(config, tokens, [[], [0, 1, 3]])
    of_full_rows = ("forward", "prefill", "forward_by_cuts", "forward_by_regions")
    for method in filter(model.has, of_full_rows):
        trial.refuses(f"a third EOR in `{method}`", partial(model.call, method, rows), "EOR")
    if model.has(method := generation(model)):
        trial.refuses(f"a third EOR in `{method}`", partial(model.call, method, rows, 1), "EOR")
    for method in filter(model.has, ("step", "extend")):
        if method == "extend" and model.has("prefill"):
            _, state = model.call("prefill", rows[:, :-1])
        else:
            _, state = model.steps(rows[:, :-1])
        attempt = partial(model.call, method, rows[:, -1:], state)
        trial.refuses(f"a third EOR in `{method}`", attempt, "EOR")
