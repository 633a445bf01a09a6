"""What every part owes: its equation, its gradients, no memory and no side effect."""

from collections.abc import Callable
from functools import partial
from typing import Any

from seqconform.conformance.checks.check import Cases, check, check_each
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.part import Inputs
from seqconform.conformance.common.sizes import Sizes
from seqconform.conformance.thretnet.ladders import GRADIENT_RUNGS
from seqconform.conformance.thretnet.part_cases import (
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
from seqconform.conformance.thretnet.parts import CELL, PARTS

# By the part's name in its clauses: cases that are cheap enough to call many times.
SMALL: dict[str, Callable[..., Cases]] = {
    "shock": partial(shock_cases, few=True),
    "butterfly": partial(butterfly_cases, few=True),
    "lift": partial(lift_cases, few=True),
    "reduction": partial(reduction_cases, few=True),
    "class-phase": partial(class_phase_cases, few=True),
    "decayed-sum": partial(sequence_cases, SHORT),
    "parallel": partial(sequence_cases, SHORT),
    "recurrent": partial(continuation_cases, SHORT),
    "frozen": frozen_cases,
    "head-norm": head_norm_cases,
    "selection": selection_cases,
}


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


@check_each(
    {f"thretnet.{part}.gradient": cases() for part, cases in SMALL.items()}
    | {"thretnet.parallel.detached-mass": sequence_cases(SHORT, ONE_SIGN)},
    examples=10,
    always=GRADIENT_RUNGS,
)
def test_gradient(trial: Trial, inputs: Inputs, seed: int, rung: Sizes | None = None) -> None:
    PARTS[trial.operation].require_gradients(trial, inputs, seed, rung=rung)


@check_each(
    {
        f"thretnet.{part}.inputs-unchanged": cases()
        for part, cases in (SMALL | {"regions": region_cases}).items()
    },
    examples=7,
)
def test_inputs_unchanged(trial: Trial, inputs: Inputs) -> None:
    PARTS[trial.operation].require_inputs_unchanged(trial, inputs)


@check("thretnet.cell.inputs-unchanged", cell_cases(), examples=8)
def test_cell_inputs_unchanged(trial: Trial, call: dict[str, Any]) -> None:
    CELL.require_inputs_unchanged(trial, cell_inputs(call))


@check_each(
    {f"thretnet.{part}.independent-calls": cases(twice=True) for part, cases in SMALL.items()}
    | {"thretnet.regions.independent-calls": region_cases(twice=True)},
    examples=6,
)
def test_independent_calls(trial: Trial, inputs: Inputs, others: Inputs) -> None:
    PARTS[trial.operation].require_independent_calls(trial, inputs, others)


@check(
    "thretnet.cell.independent-calls",
    cell_cases((("F", "parallel"), ("R", "recurrent"))),
    examples=2,
)
def test_independent_cells(trial: Trial, call: dict[str, Any]) -> None:
    others = cell_inputs(call | {"seed": call["seed"] + 1})
    CELL.require_independent_calls(trial, cell_inputs(call), others)
