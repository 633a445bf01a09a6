"""The pytest plugin that runs checks against an adapter, in this process or an xdist worker."""

from collections.abc import Callable, Iterator

import pytest
from threadpoolctl import threadpool_limits

from conformance.harness.adapter import Adapter
from conformance.harness.check import Check
from conformance.harness.gateways import plan_of_job
from conformance.harness.grading import grade_check, not_graded
from spec.architecture import all_clauses

LOADED_ADAPTER = pytest.StashKey[Adapter]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seqconform-plan", help="the run's Plan, as JSON")


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """Run in the spec's order, so that a hang or a fault is first met by its plainest clause."""
    items.sort(key=lambda item: list(all_clauses()).index(item.callspec.id))


@pytest.fixture(scope="session")
def adapter(pytestconfig: pytest.Config) -> Iterator[Adapter]:
    loaded = pytestconfig.stash.get(LOADED_ADAPTER, None) or Adapter(plan_of_job(pytestconfig))
    # The oracle's matrices are small, and idle BLAS threads would spin on the worker's cores.
    with threadpool_limits(limits=1):
        yield loaded
    loaded.close()


@pytest.fixture(scope="session")
def failed() -> set[str]:
    """The clauses to which this process has seen a wrong result."""
    return set()


@pytest.fixture
def grade(
    adapter: Adapter, failed: set[str], request: pytest.FixtureRequest
) -> Callable[[Check], None]:
    def run(check: Check) -> None:
        clause = all_clauses()[check.clause]
        if skipped := not_graded(adapter, clause):
            pytest.skip(skipped.message)
        # The first few counterexamples tell the story.
        seconds = 10.0 if request.session.testsfailed < 4 else 1.5
        graded = grade_check(adapter, check, seconds, echo=not failed.isdisjoint(clause.presumes))
        if graded.result.status == "fail":
            failed.add(clause.id)
        # Properties reach the controller from any host.
        request.node.user_properties += [
            ("result", graded.result.model_dump_json()),
            ("saved_case", graded.saved_case),
        ]
        if graded.result.broke:
            pytest.fail(graded.result.message, pytrace=False)

    return run
