"""A batch against itself: its tokens in order, its rows apart, and one call as several."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import Inputs, Trial, check, splits
from seqconform.conformance.gdn.ladders import APART, ladder
from seqconform.conformance.gdn.part_cases import LOUD, MILD, PER_TOKEN, scan_cases
from seqconform.conformance.gdn.parts import SCAN

READS, MEMORY = "B T G V", "B G K V"


@st.composite
def cases_with_a_position(draw: st.DrawFn, first: int = 1) -> dict[str, Any]:
    case = draw(scan_cases(**MILD, shortest=first + 1, twice=True))
    last = case["inputs"]["q"].shape[1] - 1
    return case | {"position": draw(st.integers(min(first, last), last))}


_LATE = [cases_with_a_position(first) for first in (65, 130, 260)]


@check("gdn.scan.causal", cases_with_a_position(), examples=16, always=lambda: _LATE)
def test_causal(trial: Trial, inputs: Inputs, others: Inputs, position: int) -> None:
    earlier, later = np.s_[:, :position], np.s_[:, position:]
    others = others | {"v": LOUD * others["v"]}
    changed = {n: np.concatenate([inputs[n][earlier], others[n][later]], 1) for n in PER_TOKEN}
    (before, _), (after, _) = SCAN.call(trial, inputs), SCAN.call(trial, inputs, **changed)
    what = f"with tokens changed from {position} on, an earlier read"
    trial.agree(what, after[earlier], before[earlier], SCAN.oracle(inputs)[0][earlier], READS)


_ROWS = scan_cases(**MILD, longest=129, rows=(2, 3, 5), twice=True)


@check("gdn.scan.rows", _ROWS, examples=12, always=ladder("B", APART).over(_ROWS))
def test_rows(trial: Trial, inputs: Inputs, others: Inputs, seed: int) -> None:
    """One row's one key head stays as it is, and all else changes and grows."""
    batch, _, heads, _ = inputs["k"].shape
    group = inputs["v"].shape[2] // heads
    row, head = batch - 1 - seed % 2 % batch, seed // 2 % heads
    served = slice(head * group, (head + 1) * group)
    kept: dict[str, Any] = dict.fromkeys(PER_TOKEN, np.s_[row, :, served])
    kept |= {"q": np.s_[row, :, head], "k": np.s_[row, :, head], "state": np.s_[row, served]}
    changed = {name: others[name] * (LOUD if name in ("v", "state") else 1) for name in kept}
    for name, part in kept.items():
        changed[name][part] = inputs[name][part]
    before, after, oracle = SCAN.call(trial, inputs), SCAN.call(trial, changed), SCAN.oracle(inputs)
    what = f"with all changed but row {row} and key head {head}, their"
    for index, (name, part) in enumerate({"out": kept["v"], "state": kept["state"]}.items()):
        axes = (READS, MEMORY)[index].removeprefix("B ")
        found, expected = after[index][part], before[index][part]
        trial.agree(f"{what} {name}", found, expected, oracle[index][part], axes)


@st.composite
def split_cases(draw: st.DrawFn) -> dict[str, Any]:
    case = draw(scan_cases(**MILD, shortest=2))
    return case | {"pieces": draw(splits(case["inputs"]["q"].shape[1]))}


test_split = check("gdn.scan.split", split_cases(), examples=24)(SCAN.require_split)
