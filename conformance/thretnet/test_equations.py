"""Each part against its equation, forwards and backwards."""

from conformance.common.part import Inputs
from conformance.harness.check import check_each
from conformance.harness.trial import Trial
from conformance.thretnet.part_cases import (
    ONE_SIGN,
    SHORT,
    SMALL,
    butterflies,
    cases,
    continuations,
    frozen_reads,
    head_norms,
    lifts,
    reductions,
    selections,
    sequences,
    shocks,
)
from conformance.thretnet.parts import (
    PARTS,
)


def follows_its_equation(trial: Trial, inputs: Inputs) -> None:
    PARTS[trial.operation].require_equation(trial, inputs)


test_equation = check_each(
    {
        "thretnet.shock.equation": cases(shocks()),
        "thretnet.butterfly.equation": cases(butterflies()),
        "thretnet.lift.equation": cases(lifts()),
        "thretnet.reduction.equation": cases(reductions()),
        "thretnet.decayed-sum.equation": cases(sequences()),
        "thretnet.parallel.equation": cases(sequences()),
        "thretnet.parallel.mass": cases(sequences(SHORT, ONE_SIGN)),
        "thretnet.recurrent.equation": cases(continuations()),
        "thretnet.frozen.equation": cases(frozen_reads()),
        "thretnet.head-norm.equation": cases(head_norms()),
        "thretnet.selection.equation": cases(selections((1.0, 0.1, 4.0, 100.0))),
    },
    examples=14,
)(follows_its_equation)


@check_each(
    {f"thretnet.{part}.gradient": cases(recipes) for part, recipes in SMALL.items()}
    | {"thretnet.parallel.detached-mass": cases(sequences(SHORT, ONE_SIGN))},
    examples=10,
)
def test_gradient(trial: Trial, inputs: Inputs, seed: int) -> None:
    PARTS[trial.operation].require_gradients(trial, inputs, seed)
