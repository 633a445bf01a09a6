"""A check that leaves out the simplest case runs only the cases that its seed draws."""

from pathlib import Path

import pytest
from hypothesis import strategies as st

from conformance.common.drawing import seeds
from conformance.harness.adapter import Adapter
from conformance.harness.check import check
from conformance.harness.plan import Plan
from conformance.harness.search import search


@pytest.mark.parametrize("simplest", [True, False])
def test_the_simplest_case_is_neither_run_nor_counted_when_left_out(simplest):
    seen = []
    cases = st.fixed_dictionaries({"seed": seeds})

    @check("thretnet.cuts.schedule", cases, examples=2, simplest=simplest)
    def record(trial, seed):
        seen.append(seed)
        trial.require(True, "")

    adapter = Adapter(Plan(target=str(Path(__file__).with_name("suite_other_reading.py"))))
    findings = search(adapter, record.checks[0], shrink_seconds=0)
    adapter.close()
    assert (findings.cases, len(seen), 0 in seen) == (2 + simplest, 2 + simplest, simplest)
