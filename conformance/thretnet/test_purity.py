"""Each part is a function of its arguments alone, and has no other effect."""

from collections.abc import Callable
from typing import Any

from conformance.common.oracle import as_tuple, is_float_array, widened
from conformance.common.purity import require_independent_calls, require_inputs_unchanged
from conformance.harness.check import check, check_each
from conformance.harness.comparator import Limit
from conformance.harness.trial import Trial
from conformance.harness.worker.wire import leaves
from conformance.thretnet import limits
from conformance.thretnet.drawing.arguments import Arguments, cases
from conformance.thretnet.drawing.cells import cell_arguments, cell_cases
from conformance.thretnet.drawing.rows import region_arguments
from conformance.thretnet.judging import has_moved, require_moved
from conformance.thretnet.oracles import PARTS, cell_equation
from spec.thretnet import operations as op

# The document fixes the equations of these, so a `derived` clause may hold them to the oracle.
FIXED = {
    "shock": op.SHOCK,
    "butterfly": op.BUTTERFLY,
    "decayed-sum": op.DECAYED_SUM,
    "recurrent": op.RECURRENT_RETENTION,
    "frozen": op.FROZEN_READ,
    "head-norm": op.HEAD_NORM,
}
OPEN = {
    "lift": op.LIFT,
    "reduction": op.REDUCTION,
    "class-phase": op.CLASS_PHASE,
    "parallel": op.PARALLEL_RETENTION,
    "selection": op.SELECT_BANKS,
}


@check_each(
    {
        f"thretnet.{part}.inputs-unchanged": cases(PARTS[operation.name].small)
        for part, operation in (FIXED | OPEN).items()
    }
    | {"thretnet.regions.inputs-unchanged": cases(region_arguments())},
    examples=7,
)
def test_inputs_unchanged(trial: Trial, arguments: Arguments) -> None:
    trial.call(trial.operation, *arguments.values())
    require_inputs_unchanged(trial)


@check("thretnet.cell.inputs-unchanged", cell_cases(), examples=8)
def test_cell_inputs_unchanged(trial: Trial, call: dict[str, Any]) -> None:
    trial.call(op.CELL, *cell_arguments(call).values())
    require_inputs_unchanged(trial)


@check_each(
    {
        f"thretnet.{part}.independent-calls": cases(PARTS[operation.name].small, twice=True)
        for part, operation in FIXED.items()
    },
    examples=4,
)
def test_independent_calls(trial: Trial, arguments: Arguments, others: Arguments) -> None:
    equation, limit, _ = PARTS[trial.operation.name]
    first, second = list(arguments.values()), list(others.values())
    require_independent_calls(trial, trial.operation, equation, first, second, limit)


def _require_repeatable(trial: Trial, arguments: Arguments, others: Arguments, limit: Limit) -> Any:
    """Call with `arguments`, with `others`, and with the first again in the second's arrays."""
    operation = trial.operation
    before = as_tuple(trial.call(operation, *arguments.values()))
    trial.call(operation, *others.values())
    kept = trial.reread(0)
    again = as_tuple(trial.call(operation, *arguments.values(), reuse_buffers=True))
    for value, first, now, repeated in zip(operation.outputs, before, kept, again, strict=True):
        axes = " ".join(value.shape)
        trial.same(f"after a second call, the first call's {value.name}", now, first, axes)
        trial.close(f"on repeating a call, {value.name}", repeated, first, limit, axes)
    return before[0]


def _require_nothing_remembered(
    trial: Trial,
    equation: Callable[..., Any],
    arguments: Arguments,
    others: Arguments,
    limit: Limit,
) -> None:
    """Without the oracle's values: each argument that matters must matter in every call."""
    before = _require_repeatable(trial, arguments, others, limit)
    expected = as_tuple(equation(*widened(arguments).values()))[0]
    for name, other in others.items():
        if not any(map(is_float_array, leaves(other))):
            continue
        mixed = arguments | {name: other}
        moved = as_tuple(equation(*widened(mixed).values()))[0]
        if has_moved(moved, expected, limits.CLEARLY_MOVED):
            after = as_tuple(trial.call(trial.operation, *mixed.values()))[0]
            require_moved(trial, after, before, f"a call ignored its own {name}")


@check_each(
    {
        f"thretnet.{part}.independent-calls": cases(PARTS[operation.name].small, twice=True)
        for part, operation in OPEN.items()
    },
    examples=4,
)
def test_independent_open_calls(trial: Trial, arguments: Arguments, others: Arguments) -> None:
    equation, limit, _ = PARTS[trial.operation.name]
    _require_nothing_remembered(trial, equation, arguments, others, limit)


@check(
    "thretnet.cell.independent-calls",
    cell_cases((("F", "parallel"), ("R", "recurrent"))),
    examples=2,
)
def test_independent_cells(trial: Trial, call: dict[str, Any]) -> None:
    arguments, others = cell_arguments(call), cell_arguments(call | {"seed": call["seed"] + 1})
    _require_nothing_remembered(trial, cell_equation, arguments, others, limits.CELL)


@check("thretnet.regions.independent-calls", cases(region_arguments(), twice=True), examples=6)
def test_independent_regions(trial: Trial, arguments: Arguments, others: Arguments) -> None:
    before = _require_repeatable(trial, arguments, others, limits.MAP)
    flipped = trial.call(op.REGIONS, arguments["config"], arguments["tokens"][::-1])
    trial.same("with the rows in reverse order, a region", flipped, before[::-1], "B T")
