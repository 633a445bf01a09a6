"""Runs the checks: in this process, or as the jobs of a pytest that ignores the user's own."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import pytest

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.results import Result
from seqconform.conformance.running.gateways import Gateways
from seqconform.conformance.running.grader import Grader
from seqconform.conformance.running.grading import Graded
from seqconform.conformance.running.sealing import sealed


class _Collector:
    def __init__(self, on_graded: Callable[[Graded], None]) -> None:
        self._on_graded = on_graded
        self.problems: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        properties: dict[str, Any] = dict(report.user_properties)
        if report.when == "call" and "result" in properties:
            result = Result.model_validate_json(properties["result"])
            self._on_graded(Graded(result, properties["saved_case"]))
        elif report.failed:
            self.problems.append(f"{report.nodeid} could not run: {report.longreprtext}")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.problems.append(f"{report.nodeid} could not be loaded: {report.longreprtext}")

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        self.problems.append(f"pytest could not run: {excinfo.exconly()}")
        return True


def run_checks(
    adapter: Adapter, clauses: list[str], on_graded: Callable[[Graded], None]
) -> list[str]:
    """Grade `clauses`, reporting each as it ends. Return what went wrong in the run itself."""
    plan = adapter.plan
    if plan.jobs == 1 and not plan.gateways:
        grader = Grader(adapter)
        for clause in clauses:
            on_graded(grader.grade(clause))
        return []
    collector = _Collector(on_graded)
    # No argument is a bare path: xdist would look for it among what it copies to a host.
    arguments = [
        *("--pyargs", "seqconform.conformance.running.job"),
        *(f"--config-file={os.devnull}", "--noconftest", "--disable-plugin-autoload"),
        *("--import-mode=importlib", "--assert=plain", "--capture=no", "--tb=line"),
        *("-p", "no:cacheprovider", "-p", "no:terminalprogress", "-p", "no:faulthandler"),
        *("-p", "no:tmpdir"),
    ]
    adapter.close()  # each job loads its own, and seals itself
    with sealed(), contextlib.chdir(plan.directory):  # a gateway's spec may hold relative paths
        gateways = Gateways(adapter, clauses)
        pytest.main([*arguments, *gateways.arguments], plugins=[collector, gateways])
    return collector.problems
