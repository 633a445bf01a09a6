"""The test module that each job of a parallel run collects: one test for each clause."""

import contextlib
from collections.abc import Iterator

import pytest

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.running.gateways import load_specs, plan_of_job
from seqconform.conformance.running.grader import Grader


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("clause", plan_of_job(metafunc.config).clauses)


@pytest.fixture(scope="session")
def grader(pytestconfig: pytest.Config) -> Iterator[Grader]:
    plan = plan_of_job(pytestconfig)
    load_specs(plan)
    with contextlib.closing(Adapter(plan)) as adapter:
        yield Grader(adapter)


def test_clause(grader: Grader, clause: str, request: pytest.FixtureRequest) -> None:
    graded = grader.grade(clause)
    # Properties reach the controller from any host.
    request.node.user_properties += [
        ("result", graded.result.model_dump_json()),
        ("saved_case", graded.saved_case),
    ]
