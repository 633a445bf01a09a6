"""What every part operation owes: right gradients, a stable softmax, and no side effect."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform.conformance.checks.check import Cases, check_each
from seqconform.conformance.checks.scope import fit
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import lengths, normal, other_tokens
from seqconform.conformance.common.part import Inputs
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.common.weights import scaled
from seqconform.conformance.numerics.precision import is_float_array, within_range
from seqconform.conformance.prisme.configs import WORKSPACES
from seqconform.conformance.prisme.ladders import GRADIENT_RUNGS
from seqconform.conformance.prisme.part_cases import (
    backbone_cases,
    bank_cases,
    controller_cases,
    edit_cases,
    readout_cases,
)
from seqconform.conformance.prisme.parts import PARTS
from seqconform.conformance.worker.wire import map_leaves

_SHARPEST = 40.0  # such scores overflow a softmax that does not subtract its maximum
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


@check_each(_clauses("gradient", _DIFFERENTIABLE), examples=4, always=GRADIENT_RUNGS)
def test_gradient(trial: Trial, inputs: Inputs, seed: int, rung: Sizes | None = None) -> None:
    PARTS[trial.operation].require_gradients(trial, inputs, seed, rung=rung)


@check_each(
    _clauses(
        "large-scores",
        {part: _NEUTRAL[part] for part in ("editor", "readout")}
        | {"backbone": backbone_cases(neutral=True, length=lengths(33, 7), layers=(1,))},
    ),
    examples=3,
)
def test_large_scores(trial: Trial, inputs: Inputs) -> None:
    """Each softmax is all but an argmax."""
    weights = scaled(inputs["weights"], within_range(_SHARPEST), "*q_proj*")
    PARTS[trial.operation].require_equation(trial, inputs | {"weights": weights})


@check_each(_clauses("inputs-unchanged", _NEUTRAL), examples=3)
def test_inputs_unchanged(trial: Trial, inputs: Inputs) -> None:
    PARTS[trial.operation].require_inputs_unchanged(trial, inputs)


@check_each(_clauses("independent-calls", _NEUTRAL), examples=2)
def test_independent_calls(trial: Trial, inputs: Inputs, seed: int) -> None:
    """The second call has the same shapes, with other arrays, weights and settings."""
    part, rng = PARTS[trial.operation], np.random.default_rng(seed)

    def shaken(leaf: Any) -> Any:  # zeros stay zero, so a neutral case stays neutral
        return leaf * (1 + normal(rng, leaf.shape, 0.2)) if is_float_array(leaf) else leaf

    others = map_leaves(shaken, inputs)
    if "tokens" in inputs:
        others["tokens"] = other_tokens(rng, inputs["tokens"], inputs["config"]["vocab"])
    if "actions" in inputs:
        others["actions"] = rng.permuted(inputs["actions"])
    settings = {"eta_max": 0.5, "risk_weight": 0.6}
    others["config"] = inputs["config"] | {name: fit(name, each) for name, each in settings.items()}
    part.require_independent_calls(trial, inputs, others)
