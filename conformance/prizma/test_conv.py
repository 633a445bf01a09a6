"""The short causal convolution."""

from seqconform import Inputs, Trial, check
from seqconform.conformance.common.drawing import with_splits
from seqconform.conformance.prizma.part_cases import (
    SHORTER_THAN_HISTORY,
    conv_cases,
    is_shorter_than_history,
)
from seqconform.conformance.prizma.parts import CONV


@check("prizma.conv.output", conv_cases(), examples=52)
def test_output(trial: Trial, inputs: Inputs) -> None:
    CONV.require_equation(trial, inputs, ["out"])


@check("prizma.conv.history", conv_cases(), examples=24, needs=[SHORTER_THAN_HISTORY])
def test_history(trial: Trial, inputs: Inputs) -> None:
    CONV.require_equation(trial, inputs, ["history"])
    trial.saw(SHORTER_THAN_HISTORY, is_shorter_than_history(inputs))


_SPLIT = with_splits(conv_cases(shortest=2), "x", axis=1)
test_split = check("prizma.conv.split", _SPLIT, examples=24)(CONV.require_split)
