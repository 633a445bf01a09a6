"""What every part operation owes: right gradients, a stable softmax, and no side effect."""

from hypothesis import strategies as st

from conformance.common.drawing import lengths
from conformance.common.purity import require_inputs_unchanged
from conformance.harness.check import Cases, check_each
from conformance.harness.trial import Trial
from conformance.prisme.cases.configs import WORKSPACES
from conformance.prisme.cases.parts import (
    backbone_cases,
    bank_cases,
    controller_cases,
    edit_cases,
    readout_cases,
)
from conformance.prisme.parts import PARTS, Inputs

_SMALL = ((2, 3), (1, 1), (3, 9))
_NEUTRAL: dict[str, Cases] = {
    "backbone": backbone_cases(neutral=True, length=lengths(9), layers=(1,)),
    "bank": bank_cases(neutral=True),
    "editor": edit_cases(neutral=True, shapes=_SMALL, pasts=(0, 2), workspaces=WORKSPACES),
    "controller": controller_cases(neutral=True, shapes=_SMALL, workspaces=WORKSPACES),
    "readout": readout_cases(shapes=_SMALL, workspaces=WORKSPACES),
}
_DIFFERENTIABLE: dict[str, Cases] = {
    "backbone": backbone_cases(length=st.sampled_from((3, 1, 9, 18)), layers=(1, 2), batches=(2,)),
    "bank": bank_cases(),
    "editor": edit_cases(shapes=((2, 3), (1, 1), (5, 5)), pasts=(0, 2, 70), workspaces=WORKSPACES),
    "controller": controller_cases(shapes=_SMALL, workspaces=WORKSPACES),
    "readout": st.sampled_from(((), ("*out_proj*",))).flatmap(  # training starts from U = 0
        lambda silence: readout_cases(shapes=_SMALL, workspaces=WORKSPACES, silence=silence)
    ),
}


def _clauses(name: str, cases: dict[str, Cases]) -> dict[str, Cases]:
    return {f"prisme.{part}.{name}": strategy for part, strategy in cases.items()}


@check_each(_clauses("gradient", _DIFFERENTIABLE), examples=4)
def test_gradient(trial: Trial, inputs: Inputs, seed: int) -> None:
    PARTS[trial.operation.name].require_gradients(trial, inputs, seed)


@check_each(
    _clauses(
        "large-scores",
        {part: _NEUTRAL[part] for part in ("editor", "readout")}
        | {"backbone": backbone_cases(neutral=True, length=lengths(33, 7), layers=(1,))},
    ),
    examples=3,
)
def test_large_scores(trial: Trial, inputs: Inputs) -> None:
    PARTS[trial.operation.name].require_sharp_attention(trial, inputs)


@check_each(_clauses("inputs-unchanged", _NEUTRAL), examples=3)
def test_inputs_unchanged(trial: Trial, inputs: Inputs) -> None:
    PARTS[trial.operation.name].call(trial, inputs)
    require_inputs_unchanged(trial)


@check_each(_clauses("independent-calls", _NEUTRAL), examples=2)
def test_independent_calls(trial: Trial, inputs: Inputs, seed: int) -> None:
    PARTS[trial.operation.name].require_independent_calls(trial, inputs, seed)
