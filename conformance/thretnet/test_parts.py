"""What every part owes: its equation, its gradients, production sizes, and no side effect."""

from collections.abc import Callable
from functools import partial
from typing import Any

from seqconform import Inputs, Part, Trial, check, check_each, usual_checks
from seqconform.conformance.checks.check import Cases, Checks
from seqconform.conformance.common.kernel_checks import Draws
from seqconform.conformance.thretnet import ladders, parts
from seqconform.conformance.thretnet.part_cases import (
    CELL_FIXTURES,
    ONE_FORM_EACH,
    ONE_SIGN,
    SHORT,
    butterfly_cases,
    cell_cases,
    cell_inputs,
    class_phase_cases,
    continuation_cases,
    frozen_cases,
    head_norm_cases,
    lift_cases,
    reduction_cases,
    region_cases,
    selection_cases,
    sequence_cases,
    shock_cases,
)
from seqconform.conformance.thretnet.parts import PARTS


def follows_its_equation(trial: Trial, inputs: Inputs) -> None:
    PARTS[trial.operation].require_equation(trial, inputs)


test_equation = check_each(
    {
        "thretnet.shock.equation": shock_cases(),
        "thretnet.butterfly.equation": butterfly_cases(),
        "thretnet.butterfly.digit-order": butterfly_cases(few=True),
        "thretnet.lift.equation": lift_cases(),
        "thretnet.reduction.equation": reduction_cases(),
        "thretnet.decayed-sum.equation": sequence_cases(),
        "thretnet.parallel.equation": sequence_cases(),
        "thretnet.parallel.mass": sequence_cases(SHORT, ONE_SIGN),
        "thretnet.recurrent.equation": continuation_cases(),
        "thretnet.frozen.equation": frozen_cases(),
        "thretnet.head-norm.equation": head_norm_cases(),
        "thretnet.selection.equation": selection_cases((1.0, 0.1, 4.0, 100.0)),
    },
    examples=14,
)(follows_its_equation)


def _checks(
    name: str, part: Part, cases: Callable[..., Cases], *sizes: Any, **small: Any
) -> Checks:
    """With the options in `small`, the cases are cheap enough to draw many of."""
    return usual_checks(
        f"thretnet.{name}",
        part,
        cases,
        *sizes,
        gradient_clause="gradient",
        gradients=Draws(cases(**small), examples=10),
        inputs_unchanged=Draws(cases(**small), examples=7),
        independent_calls=Draws(cases(**small, twice=True), examples=6),
    )


test_shock = _checks("shock", parts.SHOCK, shock_cases, *ladders.PLAIN, few=True)
test_butterfly = _checks(
    "butterfly", parts.BUTTERFLY, butterfly_cases, *ladders.BUTTERFLY, few=True
)
test_lift = _checks("lift", parts.LIFT, lift_cases, *ladders.LIFT, few=True)
test_reduction = _checks(
    "reduction", parts.REDUCTION, reduction_cases, *ladders.REDUCTION, few=True
)
test_class_phase = _checks(
    "class-phase", parts.CLASS_PHASE, partial(class_phase_cases, few=True), *ladders.CLASS_PHASE
)
_ORDINARY = partial(sequence_cases, regimes=["ordinary"])
test_decayed_sum = _checks(
    "decayed-sum", parts.DECAYED_SUM, _ORDINARY, *ladders.RETENTION, among=SHORT, regimes=()
)
# Scores of one sign have the same mass under either published definition.
_ONE_SIGN = partial(sequence_cases, regimes=ONE_SIGN)
test_parallel = _checks(
    "parallel", parts.PARALLEL, _ONE_SIGN, *ladders.RETENTION, among=SHORT, regimes=()
)
test_recurrent = _checks(
    "recurrent", parts.RECURRENT, continuation_cases, *ladders.RECURRENT, among=SHORT
)
test_frozen = _checks("frozen", parts.FROZEN, frozen_cases, *ladders.PLAIN)
test_head_norm = _checks("head-norm", parts.HEAD_NORM, head_norm_cases, *ladders.PLAIN)
test_selection = _checks("selection", parts.SELECTION, selection_cases, *ladders.SELECTION)
test_regions = _checks("regions", parts.REGIONS, region_cases, ladders.REGIONS)


@check("thretnet.parallel.detached-mass", sequence_cases(SHORT, ONE_SIGN), examples=10)
def test_detached_mass(trial: Trial, inputs: Inputs, seed: int) -> None:
    parts.PARALLEL.require_gradients(trial, inputs, seed)


def _cells(twice: bool = False) -> Cases:
    """A second call's inputs come from `CELL_FIXTURES`."""
    calls = cell_cases([("F", "parallel")])
    return calls.map(lambda case: case | {"inputs": cell_inputs(case["call"])})


def _cell_groups(inputs: Inputs) -> list[list[str]]:
    kinds = (("read", "meta"), ("write", "reduction", "output"), ("memory",), ("mlp",))
    groups = [[name for name in inputs["weights"] if name.startswith(kind)] for kind in kinds]
    return [*groups, list(inputs["banks"]), ["x"]]


test_cell = usual_checks(
    "thretnet.cell",
    parts.CELL,
    _cells,
    *ladders.CELL,
    gradient_clause="gradient",
    gradients=Draws(cell_cases((*ONE_FORM_EACH, ("F", "parallel"))), examples=5, simplest=False),
    gradient_groups=_cell_groups,
    inputs_unchanged=Draws(cell_cases(), examples=8),
    independent_calls=Draws(cell_cases((("F", "parallel"), ("R", "recurrent"))), examples=2),
    fixtures=CELL_FIXTURES,
)
