"""What every part operation owes: right gradients, a stable softmax, and no side effect."""

from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import Inputs, Trial, check_each, lengths, normal, usual_checks
from seqconform.conformance.checks.check import Cases, Checks
from seqconform.conformance.checks.fixtures import Fixtures
from seqconform.conformance.common.drawing import other_tokens
from seqconform.conformance.common.kernel_checks import Draws
from seqconform.conformance.common.weights import scaled
from seqconform.conformance.core.scope import fit
from seqconform.conformance.numerics.precision import is_float_array, within_range
from seqconform.conformance.prisme import ladders
from seqconform.conformance.prisme.configs import WORKSPACES
from seqconform.conformance.prisme.part_cases import (
    backbone_cases,
    bank_cases,
    controller_cases,
    edit_cases,
    readout_cases,
)
from seqconform.conformance.prisme.parts import BACKBONE, BANK, CONTROLLER, EDIT, PARTS, READOUT
from seqconform.conformance.worker.wire import map_leaves

_SHARPEST = 40.0  # such scores overflow a softmax that does not subtract its maximum
_SMALL = ((2, 3), (1, 1), (3, 9))
_BACKBONES = backbone_cases(neutral=True, length=lengths(9), layers=(1,))
_EDITS = edit_cases(neutral=True, shapes=_SMALL, pasts=(0, 2), workspaces=WORKSPACES)
_READOUTS = readout_cases(shapes=_SMALL, workspaces=WORKSPACES)


def _other_inputs(inputs: Inputs, seed: int) -> Inputs:
    """For a second call: the same shapes, with other arrays, weights and settings."""
    rng = np.random.default_rng(seed)

    def shaken(leaf: Any) -> Any:  # zeros stay zero, so a neutral case stays neutral
        return leaf * (1 + normal(rng, leaf.shape, 0.2)) if is_float_array(leaf) else leaf

    others = map_leaves(shaken, inputs)
    if "tokens" in inputs:
        others["tokens"] = other_tokens(rng, inputs["tokens"], inputs["config"]["vocab"])
    if "actions" in inputs:
        others["actions"] = rng.permuted(inputs["actions"])
    settings = {"eta_max": 0.5, "risk_weight": 0.6}
    others["config"] = inputs["config"] | {name: fit(name, each) for name, each in settings.items()}
    return others


def _checks(name: str, *arguments: Any, neutral: Cases, gradients: Cases) -> Checks:
    return usual_checks(
        f"prisme.{name}",
        *arguments,
        gradient_clause="gradient",
        gradients=Draws(gradients, examples=4),
        inputs_unchanged=Draws(neutral, examples=3),
        independent_calls=Draws(neutral, examples=2),
        fixtures=Fixtures({"others": _other_inputs}),
    )


test_backbone = _checks(
    "backbone",
    BACKBONE,
    backbone_cases,
    *ladders.BACKBONE,
    neutral=_BACKBONES,
    gradients=backbone_cases(length=st.sampled_from((3, 1, 9, 18)), layers=(1, 2), batches=(2,)),
)
test_bank = _checks(
    "bank",
    BANK,
    bank_cases,
    *ladders.BANK,
    neutral=bank_cases(neutral=True),
    gradients=bank_cases(),
)
test_editor = _checks(
    "editor",
    EDIT,
    partial(edit_cases, pasts=(5,), gates=(0.0,)),
    *ladders.EDITOR,
    neutral=_EDITS,
    gradients=edit_cases(shapes=((2, 3), (1, 1), (5, 5)), pasts=(0, 2, 70), workspaces=WORKSPACES),
)
test_controller = _checks(
    "controller",
    CONTROLLER,
    controller_cases,
    *ladders.CONTROLLER,
    neutral=controller_cases(neutral=True, shapes=_SMALL, workspaces=WORKSPACES),
    gradients=controller_cases(shapes=_SMALL, workspaces=WORKSPACES),
)
test_readout = _checks(
    "readout",
    READOUT,
    readout_cases,
    *ladders.READOUT,
    neutral=_READOUTS,
    gradients=st.sampled_from(((), ("*out_proj*",))).flatmap(  # training starts from U = 0
        lambda silence: readout_cases(shapes=_SMALL, workspaces=WORKSPACES, silence=silence)
    ),
)


@check_each(
    {
        "prisme.editor.large-scores": _EDITS,
        "prisme.readout.large-scores": _READOUTS,
        "prisme.backbone.large-scores": backbone_cases(
            neutral=True, length=lengths(33, 7), layers=(1,)
        ),
    },
    examples=3,
)
def test_large_scores(trial: Trial, inputs: Inputs) -> None:
    """Each softmax is all but an argmax."""
    weights = scaled(inputs["weights"], within_range(_SHARPEST), "*q_proj*")
    PARTS[trial.operation].require_equation(trial, inputs | {"weights": weights})
