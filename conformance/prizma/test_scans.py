"""What all five scans have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import seeds, spans, splits
from conformance.common.gradients import require_operation_gradients
from conformance.common.oracle import Expected, require_oracle, require_results
from conformance.common.purity import require_independent_calls, require_inputs_unchanged
from conformance.harness.check import Case, Cases, check_each
from conformance.harness.trial import Trial
from conformance.prizma.limits import SCAN, SCAN_GRADIENT
from conformance.prizma.scan_cases import EQUATIONS, scan_cases
from spec.operation import Operation
from spec.prizma.operations import SURPRISE_SCAN
from spec.tensor import Array

Inputs = dict[str, Any]
READS, MEMORY = "B H T V", "B H V K"


def each_scan(
    clause: str, cases: Callable[..., Cases] = scan_cases, **options: Any
) -> dict[str, Cases]:
    return {
        f"{operation.name.replace('_', '-')}.{clause}": cases(operation, **options)
        for operation in EQUATIONS
    }


def run(trial: Trial, inputs: Inputs) -> tuple[Array, Array]:
    return trial.call(trial.operation, *inputs.values())


def floor(trial: Trial, inputs: Inputs, result: int = 0) -> Callable[[], float]:
    return Expected(EQUATIONS[trial.operation], *inputs.values()).floor(result)


def of_tokens(inputs: Inputs, span: slice) -> Inputs:
    per_token = set(inputs) - {"state", "mode"}
    return inputs | {name: inputs[name][:, :, span] for name in per_token}


@check_each(each_scan("output"), examples=52, bfloat16=True)
def test_output(trial: Trial, inputs: Inputs) -> None:
    operation = trial.operation
    require_oracle(trial, operation, EQUATIONS[operation], list(inputs.values()), SCAN, ["out"])


@check_each(each_scan("final-state"), examples=26, bfloat16=True)
def test_final_state(trial: Trial, inputs: Inputs) -> None:
    operation = trial.operation
    require_oracle(trial, operation, EQUATIONS[operation], list(inputs.values()), SCAN, ["state"])


@check_each(
    {"prizma.surprise-scan.constant": scan_cases(SURPRISE_SCAN, mode="constant")},
    examples=26,
    bfloat16=True,
)
def test_constant_surprise(trial: Trial, inputs: Inputs) -> None:
    require_oracle(trial, SURPRISE_SCAN, EQUATIONS[SURPRISE_SCAN], list(inputs.values()), SCAN)


@st.composite
def gradient_cases(draw: st.DrawFn, operation: Operation, mode: str = "norm") -> Case:
    case = draw(scan_cases(operation, longest=300, mode=mode, twice=True))
    if not case["inputs"]["state"].any():
        case["inputs"]["v"][:, :, 0] = 0  # no error at all, where a square root has no slope
    loss_on = draw(st.sampled_from((["out", "state"], ["out"], ["state"])))
    return case | {"loss_on": loss_on, "seed": draw(seeds)}


@check_each(
    each_scan("gradients", gradient_cases)
    | {"prizma.surprise-scan.constant-gradients": gradient_cases(SURPRISE_SCAN, "constant")},
    examples=24,
)
def test_gradients(
    trial: Trial, inputs: Inputs, others: Inputs, loss_on: list[str], seed: int
) -> None:
    operation, first, second = trial.operation, list(inputs.values()), list(others.values())
    require_operation_gradients(
        trial, operation, EQUATIONS[operation], first, SCAN_GRADIENT, seed, loss_on, second, SCAN
    )


@st.composite
def cases_with_a_position(draw: st.DrawFn, operation: Operation) -> Case:
    case = draw(scan_cases(operation, longest=129, shortest=2, twice=True))
    return case | {"position": draw(st.integers(1, case["inputs"]["q"].shape[2] - 1))}


def changed_in(inputs: Inputs, others: Inputs, span: slice, names: set[str]) -> Inputs:
    changed = {name: inputs[name].copy() for name in names}
    for name in names:
        changed[name][:, :, span] = others[name][:, :, span]
    return inputs | changed


@check_each(each_scan("read-before-write", cases_with_a_position), examples=10, bfloat16=True)
def test_read_before_write(trial: Trial, inputs: Inputs, others: Inputs, position: int) -> None:
    out, _ = run(trial, inputs)
    first = np.einsum("bhvk,bhtk->bhtv", inputs["state"].astype(float), inputs["q"][:, :, :1])
    trial.close(
        "against S q, the first read", out[:, :, :1], first, SCAN, READS, floor(trial, inputs)
    )

    own, upto = slice(position, position + 1), np.s_[:, :, : position + 1]
    changed, _ = run(trial, changed_in(inputs, others, own, set(inputs) - {"q", "state", "mode"}))
    what = f"with the write of token {position} changed, a read up to its own"
    trial.close(what, changed[upto], out[upto], SCAN, READS, floor(trial, inputs))


@check_each(each_scan("causal", cases_with_a_position), examples=10, bfloat16=True)
def test_causal(trial: Trial, inputs: Inputs, others: Inputs, position: int) -> None:
    later, earlier = slice(position, None), np.s_[:, :, :position]
    out, _ = run(trial, inputs)
    loud = others | {"v": 64 * others["v"]}  # so that a faint leak shows
    changed, _ = run(trial, changed_in(inputs, loud, later, set(inputs) - {"state", "mode"}))
    what = f"with tokens changed from {position} on, an earlier read"
    trial.close(what, changed[earlier], out[earlier], SCAN, READS, floor(trial, inputs))


@check_each(
    each_scan("rows", longest=129, rows=((1, 2), (2, 1), (2, 3), (5, 2))), examples=8, bfloat16=True
)
def test_rows(trial: Trial, inputs: Inputs) -> None:
    batch, heads = inputs["q"].shape[:2]
    # Rows of very different sizes: the small ones show any statistic that is shared.
    sizes = np.float32(16.0) ** (np.arange(batch * heads).reshape(batch, heads) % 3)
    for name in ("v", "state"):
        inputs = inputs | {name: (inputs[name].T * sizes.T).T.astype(np.float32)}
    together = run(trial, inputs)
    for row, head in np.ndindex(batch, heads):
        one = np.s_[row : row + 1, head : head + 1]
        alone = {name: x if name == "mode" else x[one] for name, x in inputs.items()}
        for index, result in enumerate(run(trial, alone)):
            what = (
                f"against row {row}, head {head} alone, its {('out', 'state')[index]} in the batch"
            )
            axes = (READS, MEMORY)[index]
            trial.close(what, together[index][one], result, SCAN, axes, floor(trial, alone, index))


@st.composite
def split_cases(draw: st.DrawFn, operation: Operation) -> Case:
    case = draw(scan_cases(operation, longest=300, shortest=2))
    return case | {"pieces": draw(splits(case["inputs"]["q"].shape[2]))}


@check_each(each_scan("split", split_cases), examples=16, bfloat16=True)
def test_split(trial: Trial, inputs: Inputs, pieces: list[int]) -> None:
    whole, last = run(trial, inputs)
    reads, state = [], inputs["state"]
    for span in spans(pieces):
        out, state = run(trial, of_tokens(inputs, span) | {"state": state})
        reads.append(out)
    joined = np.concatenate(reads, axis=2)
    trial.close("against one call, out", joined, whole, SCAN, READS, floor(trial, inputs))
    trial.close("against one call, state", state, last, SCAN, MEMORY, floor(trial, inputs, 1))


@check_each(
    each_scan("views", longest=65, shortest=2, rows=((1, 2), (2, 3))), examples=4, bfloat16=True
)
def test_views(trial: Trial, inputs: Inputs) -> None:
    operation, arguments = trial.operation, inputs.values()
    results = trial.call_on_views(operation, *arguments)
    require_results(trial, operation, results, Expected(EQUATIONS[operation], *arguments), SCAN)


@check_each(each_scan("inputs-unchanged", longest=129), examples=20, bfloat16=True)
def test_inputs_unchanged(trial: Trial, inputs: Inputs) -> None:
    run(trial, inputs)
    require_inputs_unchanged(trial)


@check_each(each_scan("independent-calls", longest=65, twice=True), examples=6, bfloat16=True)
def test_independent_calls(trial: Trial, inputs: Inputs, others: Inputs) -> None:
    operation, first, second = trial.operation, list(inputs.values()), list(others.values())
    require_independent_calls(trial, operation, EQUATIONS[operation], first, second, SCAN)
