"""The short causal convolution."""

import numpy as np
from hypothesis import strategies as st

from seqconform.conformance.checks.check import Case, check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import spans, splits
from seqconform.conformance.common.part import Inputs
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.prizma.ladders import GRADIENT_RUNGS
from seqconform.conformance.prizma.part_cases import conv_cases
from seqconform.conformance.prizma.parts import CONV

_SHORT = "fewer tokens than the history holds"


def _note_length(trial: Trial, inputs: Inputs) -> None:
    trial.saw(_SHORT, inputs["x"].shape[1] < inputs["history"].shape[1])


@check("prizma.conv.output", conv_cases(), examples=52)
def test_output(trial: Trial, inputs: Inputs) -> None:
    CONV.require_equation(trial, inputs, ["out"])


@check("prizma.conv.history", conv_cases(), examples=24, needs=[_SHORT])
def test_history(trial: Trial, inputs: Inputs) -> None:
    CONV.require_equation(trial, inputs, ["history"])
    _note_length(trial, inputs)


@check("prizma.conv.gradients", conv_cases(), examples=24, needs=[_SHORT], always=GRADIENT_RUNGS)
def test_gradients(trial: Trial, inputs: Inputs, seed: int, rung: Sizes | None = None) -> None:
    CONV.require_gradients(trial, inputs, seed, rung=rung)
    _note_length(trial, inputs)


@st.composite
def split_cases(draw: st.DrawFn) -> Case:
    case = draw(conv_cases(shortest=2))
    return case | {"pieces": draw(splits(case["inputs"]["x"].shape[1]))}


@check("prizma.conv.split", split_cases(), examples=24)
def test_split(trial: Trial, inputs: Inputs, pieces: list[int]) -> None:
    (whole, last), oracle = CONV.call(trial, inputs), CONV.oracle(inputs)
    outs, history = [], inputs["history"]
    for span in spans(pieces):
        out, history = CONV.call(trial, inputs, x=inputs["x"][:, span], history=history)
        outs.append(out)
    trial.agree("against one call, out", np.concatenate(outs, axis=1), whole, oracle[0], "B T D")
    trial.agree("against one call, history", history, last, oracle[1], "B P D")
