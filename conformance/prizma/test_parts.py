"""Each part is a function of its arguments alone, and has no other effect."""

from seqconform.conformance.checks.check import check_each
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.part import Inputs
from seqconform.conformance.prizma.part_cases import (
    conv_cases,
    each_scan,
    feature_cases,
    window_cases,
)
from seqconform.conformance.prizma.parts import PARTS


@check_each(
    each_scan("inputs-unchanged", longest=129)
    | {
        "prizma.feature-map.inputs-unchanged": feature_cases(),
        "prizma.window.inputs-unchanged": window_cases(longest=129),
        "prizma.conv.inputs-unchanged": conv_cases(),
    },
    examples=20,
)
def test_inputs_unchanged(trial: Trial, inputs: Inputs) -> None:
    PARTS[trial.operation].require_inputs_unchanged(trial, inputs)


@check_each(
    each_scan("independent-calls", longest=65, twice=True)
    | {
        "prizma.feature-map.independent-calls": feature_cases(twice=True),
        "prizma.window.independent-calls": window_cases(longest=33, twice=True),
        "prizma.conv.independent-calls": conv_cases(twice=True),
    },
    examples=8,
)
def test_independent_calls(trial: Trial, inputs: Inputs, others: Inputs) -> None:
    PARTS[trial.operation].require_independent_calls(trial, inputs, others)
