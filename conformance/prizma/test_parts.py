"""What any kernel owes: production sizes, views, gradients, and no effect but its results."""

from collections.abc import Sequence
from functools import partial

from hypothesis import strategies as st

from seqconform import Inputs, Operation, Trial, check, usual_checks
from seqconform.conformance.checks.check import Case, Checks
from seqconform.conformance.common.kernel_checks import Draws
from seqconform.conformance.core import scope
from seqconform.conformance.prizma import ladders
from seqconform.conformance.prizma.part_cases import (
    SHORTER_THAN_HISTORY,
    conv_cases,
    feature_cases,
    is_shorter_than_history,
    scan_cases,
    window_cases,
)
from seqconform.conformance.prizma.parts import CONV, FEATURES, SCANS, WINDOW
from seqconform.spec.prizma.operations import PRODUCT_SCAN, SURPRISE_SCAN


@st.composite
def gradient_cases(draw: st.DrawFn, operation: Operation, mode: str = "norm") -> Case:
    case = draw(scan_cases(operation, longest=scope.by_profile(129, 300), mode=mode, twice=True))
    if not case["inputs"]["state"].any():
        case["inputs"]["v"][:, :, 0] = 0  # no error at all, where a square root has no slope
    return case | {"loss_on": draw(st.sampled_from((["out", "state"], ["out"], ["state"])))}


def _scan_checks(operation: Operation) -> Checks:
    return usual_checks(
        operation.name.replace("_", "-"),
        SCANS[operation],
        partial(scan_cases, operation),
        *(ladders.PRODUCT_SCAN if operation is PRODUCT_SCAN else ladders.SCAN),
        gradients=Draws(gradient_cases(operation), examples=20),
        inputs_unchanged=Draws(scan_cases(operation, longest=129), examples=20),
        independent_calls=Draws(scan_cases(operation, longest=65, twice=True), examples=8),
    )


test_scans = Checks(each for operation in SCANS for each in _scan_checks(operation))
test_feature_map = usual_checks(
    "prizma.feature-map",
    FEATURES,
    feature_cases,
    *ladders.FEATURES,
    gradients=Draws(feature_cases(), examples=24),
    inputs_unchanged=Draws(feature_cases(), examples=20),
    independent_calls=Draws(feature_cases(twice=True), examples=8),
)
test_window = usual_checks(
    "prizma.window",
    WINDOW,
    window_cases,
    *ladders.WINDOW,
    gradients=Draws(window_cases(longest=129), examples=18),
    inputs_unchanged=Draws(window_cases(longest=129), examples=20),
    independent_calls=Draws(window_cases(longest=33, twice=True), examples=8),
)
test_conv = usual_checks(
    "prizma.conv",
    CONV,
    conv_cases,
    *ladders.CONV,
    gradients=Draws(conv_cases(), examples=24),
    gradient_needs={SHORTER_THAN_HISTORY: is_shorter_than_history},
    inputs_unchanged=Draws(conv_cases(), examples=20),
    independent_calls=Draws(conv_cases(twice=True), examples=8),
)


@check("prizma.surprise-scan.constant-gradients", gradient_cases(SURPRISE_SCAN, "constant"))
def test_constant_gradients(
    trial: Trial,
    inputs: Inputs,
    seed: int,
    others: Inputs | None = None,
    loss_on: Sequence[str] = (),
) -> None:
    SCANS[SURPRISE_SCAN].require_gradients(trial, inputs, seed, loss_on, others)
