"""Runs the checks under a pytest that is sealed off from the user's own configuration."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from hypothesis.configuration import set_hypothesis_home_dir

from conformance.harness import plugin
from conformance.harness.adapter import Adapter
from conformance.harness.grading import Graded
from conformance.harness.plan import Plan
from conformance.report.model import Result

_SUITE = Path(__file__).parents[1]


class _Collector:
    def __init__(self, adapter: Adapter, on_graded: Callable[[Graded], None]) -> None:
        self._adapter = adapter
        self._on_graded = on_graded
        self.problems: list[str] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[plugin.LOADED_ADAPTER] = self._adapter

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
    plan = adapter.plan.model_copy(update={"clauses": tuple(clauses)})
    collector = _Collector(adapter, on_graded)
    arguments = [
        *sorted({str(_SUITE / clause.partition(".")[0]) for clause in clauses}),
        *("-c", os.devnull, f"--rootdir={_SUITE}", "--noconftest", "--disable-plugin-autoload"),
        *("--import-mode=importlib", "--assert=plain", "--capture=no", "--tb=line"),
        *("-p", "no:cacheprovider", "-p", "no:terminalprogress", "-p", "no:faulthandler"),
        *("-p", plugin.__name__, f"--seqconform-plan={plan.model_dump_json()}"),
        *_distribution(plan),
    ]
    if plan.jobs > 1 or plan.gateways:
        adapter.close()  # each job loads its own
    with _sealed():
        pytest.main(arguments, plugins=[collector])
    return collector.problems


def _distribution(plan: Plan) -> list[str]:
    gateways = plan.gateways or ((f"{plan.jobs}*popen",) if plan.jobs > 1 else ())
    if not gateways:
        return []
    return ["-p", "xdist.plugin", "--dist=worksteal", *(f"--tx={each}" for each in gateways)]


@contextlib.contextmanager
def _sealed() -> Iterator[None]:
    """Hide pytest's variables, the user's folder (it may shadow our packages) and its printing."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PYTEST_")}
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.chdir(scratch),
            Path(os.devnull).open("w") as nowhere,
            contextlib.redirect_stdout(nowhere),
        ):
            set_hypothesis_home_dir(scratch)
            yield
    finally:
        set_hypothesis_home_dir(None)
        os.environ.update(hidden)
