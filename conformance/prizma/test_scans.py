"""What all five scans have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import Inputs, Operation, Part, Trial, check, check_each
from seqconform.conformance.checks.check import Case, Cases, Checks, Property
from seqconform.conformance.checks.fixtures import Fixtures
from seqconform.conformance.common.drawing import with_splits
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.prizma.part_cases import scan_cases
from seqconform.conformance.prizma.parts import SCANS
from seqconform.spec.prizma.operations import SURPRISE_SCAN

READS, MEMORY = "B H T V", "B H V K"


def each_scan(
    clause: str, cases: Callable[..., Cases], examples: int, **options: Any
) -> Callable[[Property], Checks]:
    """Check this clause of every scan, on `cases(operation, **options)`. `scan` is its `Part`."""
    by_clause = {f"{op.name.replace('_', '-')}.{clause}": cases(op, **options) for op in SCANS}
    fixtures = Fixtures({"scan": lambda trial: SCANS[trial.operation]})
    return check_each(by_clause, examples=examples, fixtures=fixtures)


@each_scan("output", scan_cases, examples=26)
def test_output(trial: Trial, scan: Part, inputs: Inputs) -> None:
    scan.require_equation(trial, inputs, ["out"])


@each_scan("final-state", scan_cases, examples=26)
def test_final_state(trial: Trial, scan: Part, inputs: Inputs) -> None:
    scan.require_equation(trial, inputs, ["state"])


@check("prizma.surprise-scan.constant", scan_cases(SURPRISE_SCAN, mode="constant"), examples=26)
def test_constant_surprise(trial: Trial, inputs: Inputs) -> None:
    SCANS[SURPRISE_SCAN].require_equation(trial, inputs)


@st.composite
def cases_with_a_position(draw: st.DrawFn, operation: Operation) -> Case:
    case = draw(scan_cases(operation, longest=129, shortest=2, twice=True))
    return case | {"position": draw(st.integers(1, case["inputs"]["q"].shape[2] - 1))}


def changed_in(inputs: Inputs, others: Inputs, span: slice, names: set[str]) -> Inputs:
    changed = {name: inputs[name].copy() for name in names}
    for name in names:
        changed[name][:, :, span] = others[name][:, :, span]
    return inputs | changed


@each_scan("read-before-write", cases_with_a_position, examples=10)
def test_read_before_write(
    trial: Trial, scan: Part, inputs: Inputs, others: Inputs, position: int
) -> None:
    (out, _), reads = scan.call(trial, inputs), scan.oracle(inputs)[0]
    first = np.einsum("bhvk,bhtk->bhtv", inputs["state"].astype(float), inputs["q"][:, :, :1])
    trial.agree("against S q, the first read", out[:, :, :1], first, reads, READS)

    token, upto = slice(position, position + 1), np.s_[:, :, : position + 1]
    changed, _ = scan.call(
        trial, changed_in(inputs, others, token, set(inputs) - {"q", "state", "mode"})
    )
    what = f"with the write of token {position} changed, a read up to its own"
    trial.agree(what, changed[upto], out[upto], reads[upto], READS)


@each_scan("causal", cases_with_a_position, examples=10)
def test_causal(trial: Trial, scan: Part, inputs: Inputs, others: Inputs, position: int) -> None:
    later, earlier = slice(position, None), np.s_[:, :, :position]
    out, _ = scan.call(trial, inputs)
    loud = others | {"v": within_range(64) * others["v"]}  # so that a faint leak shows
    changed, _ = scan.call(trial, changed_in(inputs, loud, later, set(inputs) - {"state", "mode"}))
    what = f"with tokens changed from {position} on, an earlier read"
    trial.agree(what, changed[earlier], out[earlier], scan.oracle(inputs)[0][earlier], READS)


@each_scan("rows", scan_cases, longest=129, rows=((1, 2), (2, 1), (2, 3), (5, 2)), examples=8)
def test_rows(trial: Trial, scan: Part, inputs: Inputs) -> None:
    batch, heads = inputs["q"].shape[:2]
    # Rows of very different sizes: the small ones show any statistic that is shared.
    powers = np.arange(batch * heads).reshape(batch, heads) % 3
    sizes = np.float32(within_range(256) ** 0.5) ** powers
    for name in ("v", "state"):
        inputs = inputs | {name: (inputs[name].T * sizes.T).T.astype(np.float32)}
    together = scan.call(trial, inputs)
    for row, head in np.ndindex(batch, heads):
        one = np.s_[row : row + 1, head : head + 1]
        alone = {name: x if name == "mode" else x[one] for name, x in inputs.items()}
        oracle = scan.oracle(alone)
        for index, result in enumerate(scan.call(trial, alone)):
            name, axes = (("out", READS), ("state", MEMORY))[index]
            what = f"against row {row}, head {head} alone, its {name} in the batch"
            trial.agree(what, together[index][one], result, oracle[index], axes)


def split_cases(operation: Operation) -> Cases:
    return with_splits(scan_cases(operation, longest=300, shortest=2), "q", axis=2)


@each_scan("split", split_cases, examples=16)
def test_split(trial: Trial, scan: Part, inputs: Inputs, pieces: list[int]) -> None:
    scan.require_split(trial, inputs, pieces)
