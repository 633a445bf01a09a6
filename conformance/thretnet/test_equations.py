"""Each part against its equation, forwards and backwards."""

import numpy as np

from conformance.common.drawing import normal
from conformance.common.gradients import require_gradients, require_operation_gradients
from conformance.common.oracle import require_oracle
from conformance.harness.check import check, check_each
from conformance.harness.trial import Trial
from conformance.thretnet import limits
from conformance.thretnet.drawing import maps, memory
from conformance.thretnet.drawing.arguments import Arguments, cases
from conformance.thretnet.judging import holding_detached
from conformance.thretnet.oracles import PARTS, score_terms_over_mass
from spec.maths import in_float64
from spec.tensor import Array, Weights
from spec.thretnet import operations as op
from spec.thretnet.equations.memory import parallel_retention, recurrent_retention


def follows_its_equation(trial: Trial, arguments: Arguments) -> None:
    equation, limit, _ = PARTS[trial.operation.name]
    require_oracle(trial, trial.operation, equation, list(arguments.values()), limit)


test_maps = check_each(
    {
        "thretnet.shock.equation": cases(maps.shocks()),
        "thretnet.butterfly.equation": cases(maps.butterflies()),
        "thretnet.lift.equation": cases(maps.lifts()),
        "thretnet.reduction.equation": cases(maps.reductions()),
    },
    examples=14,
)(follows_its_equation)

test_memory = check_each(
    {
        "thretnet.decayed-sum.equation": cases(memory.sequences()),
        "thretnet.parallel.equation": cases(memory.sequences()),
        "thretnet.parallel.mass": cases(memory.sequences(memory.SHORT, memory.ONE_SIGN)),
        "thretnet.frozen.equation": cases(memory.frozen_reads()),
        "thretnet.head-norm.equation": cases(memory.head_norms()),
        "thretnet.selection.equation": cases(memory.selections((1.0, 0.1, 4.0, 100.0))),
    },
    examples=14,
    bfloat16=True,
)(follows_its_equation)


@check("thretnet.recurrent.equation", cases(memory.continuations()), examples=14, bfloat16=True)
def test_recurrence(trial: Trial, arguments: Arguments) -> None:
    short = arguments["q"].shape[2] <= limits.LONGEST_SHORT_RECURRENCE
    limit = limits.RETENTION if short else limits.LONG_RECURRENCE
    require_oracle(trial, trial.operation, recurrent_retention, list(arguments.values()), limit)


@check_each(
    {
        f"thretnet.{part}.gradient": cases(PARTS[operation.name].small)
        for part, operation in {
            "shock": op.SHOCK,
            "butterfly": op.BUTTERFLY,
            "lift": op.LIFT,
            "reduction": op.REDUCTION,
            "class-phase": op.CLASS_PHASE,
            "decayed-sum": op.DECAYED_SUM,
            "frozen": op.FROZEN_READ,
            "head-norm": op.HEAD_NORM,
            "selection": op.SELECT_BANKS,
        }.items()
    },
    examples=10,
)
def test_gradient(trial: Trial, arguments: Arguments, seed: int) -> None:
    equation, given = PARTS[trial.operation.name].equation, list(arguments.values())
    require_operation_gradients(trial, trial.operation, equation, given, limits.GRADIENT, seed)


@check_each(
    {
        "thretnet.parallel.detached-mass": cases(memory.sequences(memory.SHORT, memory.ONE_SIGN)),
        "thretnet.parallel.gradient": cases(memory.sequences(memory.SHORT)),
    },
    examples=7,
)
def test_parallel_gradient(trial: Trial, arguments: Arguments, seed: int) -> None:
    equation, given = holding_detached(parallel_retention), list(arguments.values())
    cancellation = float(score_terms_over_mass(arguments["q"], arguments["k"]).sum(-1).max())
    slack = max(1.0, cancellation / limits.ORDINARY_CANCELLATION)
    require_operation_gradients(
        trial, trial.operation, equation, given, limits.GRADIENT, seed, slack=slack
    )


@check("thretnet.recurrent.gradient", cases(memory.continuations(memory.SHORT)), examples=7)
def test_recurrent_gradient(trial: Trial, arguments: Arguments, seed: int) -> None:
    """The count is left out: no weight affects it, and its root has no slope at zero."""
    rng = np.random.default_rng(seed)
    at = {name: arguments[name] for name in ("q", "k", "v", "state")}
    # A read is about as large as the state times a query, so neither loss hides the other.
    size = float(np.linalg.norm(at["q"], axis=-1).mean())
    cotangents = [normal(rng, at["v"].shape), normal(rng, at["state"].shape, size), None]
    found = trial.gradients(trial.operation, *arguments.values(), cotangents=cotangents)

    def equation(point: Weights) -> tuple[Array, ...]:
        return recurrent_retention(**in_float64({**arguments, **point}))

    require_gradients(trial, found, equation, at, cotangents, limits.GRADIENT, rng)
