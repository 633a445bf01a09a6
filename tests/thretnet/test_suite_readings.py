"""ThRetNet's `stated` and `derived` checks hold for faithful choices that we do not list."""

from pathlib import Path

import pytest

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.errors import Violation
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.search.search import search
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.spec.clause import DOCUMENTS_OWN
from seqconform.spec.thretnet.contract import ARCHITECTURE

# What the adapter's choices change: the parts, and the model's clauses that alter its weights.
PARTS = ("regions", "lift", "reduction", "class-phase", "parallel", "forms", "selection", "cell")
OF_THE_MODEL = (
    *("distinct-forms", "clock", "class-phase-once", "phase-directions"),
    *("phase-weights", "visibility", "final-eor"),
    *("mlp", "retention", "butterflies", "dct"),
)
NEED_AUTOGRAD = ("parallel.detached-mass", "cell.detached-read")
NAMES = [
    clause.id.removeprefix("thretnet.")
    for clause in ARCHITECTURE.clauses
    if clause.basis in DOCUMENTS_OWN and clause.id.split(".")[1] in PARTS
]


@pytest.fixture(scope="module")
def failure_of():
    target = str(Path(__file__).with_name("suite_other_reading.py"))
    adapter = Adapter(Plan(target=target, profile="quick"))

    def failure(name):
        findings = search(
            adapter, built_in_suite("thretnet").checks[f"thretnet.{name}"], shrink_seconds=0
        )
        assert not findings.declines
        assert findings.failure or not findings.missing
        return findings.failure and findings.failure.cause

    yield failure
    adapter.close()


@pytest.mark.parametrize(
    "name",
    [name for name in NAMES if name not in NEED_AUTOGRAD] + [f"model.{n}" for n in OF_THE_MODEL],
)
def test_another_reading_conforms_to_the_document(failure_of, name):
    assert failure_of(name) is None


@pytest.mark.parametrize(
    "name",
    [
        *(f"{part}.equation" for part in ("lift", "reduction", "class-phase", "parallel")),
        *("selection.equation", "regions.second-eor", "cell.recurrent", "model.cached"),
    ],
)
def test_another_reading_fails_the_clauses_of_ours(failure_of, name):
    assert isinstance(failure_of(name), Violation)
