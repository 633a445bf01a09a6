"""Grading inside the user's own pytest run."""

import dis
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import matches
from seqconform.conformance.report import wording
from seqconform.conformance.report.store import ReportFolder
from seqconform.conformance.running.from_python import options_of, planned
from seqconform.conformance.running.known_failures import stale_entries
from seqconform.conformance.running.options import load
from seqconform.conformance.running.run import Run

_RUNNING_TEST = "PYTEST_CURRENT_TEST"


def clause_tests(impl: str | Path | None = None, **options: Any) -> type:
    """A pytest class with one test for each clause on what the adapter offers. Bind it to a name.

    Nothing loads until pytest collects it, so the adapter may be the test's own file.
    """
    import pytest  # here, since every run imports this module

    chosen = options_of(impl, options)
    if (chosen.jobs or 1) > 1 or chosen.gateway:
        raise CannotGrade("pytest runs these tests, so use its -n in place of jobs or gateway")
    if chosen.exit_first or chosen.last_failed:
        raise CannotGrade("pytest runs these tests, so use its own -x and --last-failed")
    if _would_go_uncollected():
        raise CannotGrade(
            "pytest would never run these tests. Bind each clause_tests(...) to a name of its own "
            "at the top level of a test file, or inside a test use `assert seqconform.grade(...)`"
        )

    @functools.cache
    def run() -> Run:
        started = load(*planned(chosen.model_copy(update={"jobs": 1})))
        started.adapter.close()  # its first test starts the worker again
        return started

    class ClauseTests:
        __test__ = True  # under any name

        def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
            try:
                report = run().report()
                if stale := stale_entries(run().catalog, run().plan, report.results):
                    raise CannotGrade("; ".join(stale))
                clauses: list[Any] = [x.clause for x in report.results if report.concerns(x)]
            except CannotGrade as error:
                # One failing test: an error in collection would stop all of the user's others.
                clauses = [pytest.param(error, id="load")]
            metafunc.parametrize("clause", clauses)

        @pytest.fixture(scope="class")
        @classmethod
        def seqconform_worker(cls) -> Iterator[None]:
            yield
            if run.cache_info().currsize:
                run().adapter.close()

        @pytest.mark.usefixtures("seqconform_worker")
        def test(self, clause: str | CannotGrade, tmp_path: Path) -> None:
            __tracebackhide__ = True
            if isinstance(clause, CannotGrade):
                pytest.fail(f"seqconform: {clause}", pytrace=False)
            _test(run(), clause, tmp_path)

    return ClauseTests


def _would_go_uncollected() -> bool:
    """Whether `clause_tests` is called in a test, or by code that drops one of its results."""
    # A pytest that another's test has started inherits the variable.
    inherited = psutil.Process().environ().get(_RUNNING_TEST)
    caller = sys._getframe(2)
    later = (each for each in dis.get_instructions(caller.f_code) if each.offset > caller.f_lasti)
    use, bound = next(later), caller.f_locals
    replaced = bound.get(use.argval) if use.opname == "STORE_NAME" else None
    is_ours = isinstance(replaced, type) and replaced.__module__ == __name__
    drops_earlier = is_ours and sum(each is replaced for each in bound.values()) == 1
    in_a_test = os.environ.get(_RUNNING_TEST) not in (None, inherited)
    return in_a_test or use.opname == "POP_TOP" or drops_earlier


def _test(run: Run, clause: str, folder: Path) -> None:
    """It fails for whatever of this clause would fail the command."""
    import pytest

    __tracebackhide__ = True
    graded = run.grade(clause).result
    # With -k or -n, the tests of the other clauses that this one depends on may not run here.
    listed = [x for x in run.plan.known_failures | run.plan.known_errors if matches(clause, x)]
    siblings = [each for each in run.results if any(matches(each, x) for x in listed)]
    # A known failure is not stale for one skipped clause, as long as another of its clauses runs.
    judged = siblings if siblings and graded.outcome == "not_offered" else [clause]
    problems = run.problems_with([run.grade(each).result for each in judged])
    if not graded.red and not _some_clause_passes(run):
        problems.append(wording.NOTHING_PASSED)
    with ReportFolder(folder) as cases:
        run.save_case(clause, cases)
    (result,) = (each for each in run.report().results if each.clause == clause)
    if result.red:
        lines = [f"{result.clause}: {result.text}", *wording.failure_lines(result)]
        if result.output:
            lines += ["the adapter's last output:", wording.printable(result.output)]
        pytest.fail("\n".join(lines), pytrace=False)
    if problems:
        pytest.fail(wording.printable(" ".join([*problems, result.message])), pytrace=False)
    if result.status == "known_failure":
        pytest.xfail(wording.printable(result.message))
    if result.status != "pass":
        pytest.skip(wording.printable(f"{clause}: {result.message}"))


def _some_clause_passes(run: Run) -> bool:
    """It grades further clauses only until one does."""
    results = itertools.chain(run.results.values(), (run.grade(x).result for x in [*run.pending]))
    return any(each.scored and each.status == "pass" for each in results)
