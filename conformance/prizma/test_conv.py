"""The short causal convolution."""

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import generators, lengths, normal, seeds, spans, splits
from conformance.common.gradients import require_operation_gradients
from conformance.common.oracle import Expected, require_oracle
from conformance.common.purity import require_independent_calls, require_inputs_unchanged
from conformance.harness.check import Case, check
from conformance.harness.trial import Trial
from conformance.prizma.limits import CONV, PART_GRADIENT
from spec.prizma.equations import causal_conv
from spec.prizma.operations import CAUSAL_CONV
from spec.tensor import Array

Inputs = dict[str, Array]
_SHORT = "fewer tokens than the history holds"


@st.composite
def conv_cases(draw: st.DrawFn, shortest: int = 1) -> Case:
    length = draw(st.one_of(st.integers(shortest, 3), lengths(1030, shortest)))
    taps = draw(st.sampled_from((1, 2, 3, 4, 4, 7)))
    batch, width = draw(st.sampled_from(((1, 1), (2, 5), (3, 16), (1, 37))))
    size, rng = draw(st.sampled_from((1.0, 1.0, 1e-3, 100.0))), draw(generators)

    def fill() -> Inputs:
        return {
            "x": normal(rng, (batch, length, width), size),
            "weight": normal(rng, (width, 1, taps), taps**-0.5),
            "bias": normal(rng, (width,), size),
            "history": normal(rng, (batch, taps - 1, width), size),
        }

    pieces = draw(splits(length)) if shortest > 1 else [length]
    return {"inputs": fill(), "others": fill(), "pieces": pieces, "seed": draw(seeds)}


def _note_length(trial: Trial, inputs: Inputs) -> None:
    trial.saw(_SHORT, inputs["x"].shape[1] < inputs["history"].shape[1])


@check("prizma.conv.output", conv_cases(), examples=52)
def test_output(trial: Trial, inputs: Inputs) -> None:
    require_oracle(trial, CAUSAL_CONV, causal_conv, list(inputs.values()), CONV, ["out"])


@check("prizma.conv.history", conv_cases(), examples=24, needs=[_SHORT])
def test_history(trial: Trial, inputs: Inputs) -> None:
    require_oracle(trial, CAUSAL_CONV, causal_conv, list(inputs.values()), CONV, ["history"])
    _note_length(trial, inputs)


@check("prizma.conv.gradients", conv_cases(), examples=24, needs=[_SHORT])
def test_gradients(trial: Trial, inputs: Inputs, seed: int) -> None:
    arguments = list(inputs.values())
    require_operation_gradients(
        trial, CAUSAL_CONV, causal_conv, arguments, PART_GRADIENT, seed, results_limit=CONV
    )
    _note_length(trial, inputs)


@check("prizma.conv.split", conv_cases(shortest=2), examples=24)
def test_split(trial: Trial, inputs: Inputs, pieces: list[int]) -> None:
    x, weight, bias, history = inputs.values()
    whole, last = trial.call(CAUSAL_CONV, x, weight, bias, history)
    outs = []
    for span in spans(pieces):
        out, history = trial.call(CAUSAL_CONV, x[:, span], weight, bias, history)
        outs.append(out)
    floor = Expected(causal_conv, *inputs.values()).floor()
    trial.close("against one call, out", np.concatenate(outs, axis=1), whole, CONV, "B T D", floor)
    trial.close("against one call, history", history, last, CONV, "B P D")


@check("prizma.conv.inputs-unchanged", conv_cases(), examples=12)
def test_inputs_unchanged(trial: Trial, inputs: Inputs) -> None:
    trial.call(CAUSAL_CONV, *inputs.values())
    require_inputs_unchanged(trial)


@check("prizma.conv.independent-calls", conv_cases(), examples=6)
def test_independent_calls(trial: Trial, inputs: Inputs, others: Inputs) -> None:
    first, second = list(inputs.values()), list(others.values())
    require_independent_calls(trial, CAUSAL_CONV, causal_conv, first, second, CONV)
