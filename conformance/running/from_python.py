"""Grading from a program, and inside the user's own pytest run."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from pydantic import ValidationError

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import explain
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Report, Result
from seqconform.conformance.report import wording
from seqconform.conformance.running import planning
from seqconform.conformance.running.grader import Grader
from seqconform.conformance.running.known_failures import stale_entries
from seqconform.conformance.running.run import Grading, not_strictly_shown, with_reproduction
from seqconform.spec.architecture import all_clauses


def _options(impl: str | Path | None, options: dict[str, Any]) -> planning.Options:
    if not isinstance(impl, str | Path | None):
        raise CannotGrade(
            "an adapter runs in a process of its own, so give the path of its file or the name of "
            f"its module, not a {type(impl).__name__}"
        )
    try:
        return planning.Options.model_validate({"impl": impl, **options})
    except ValidationError as error:
        raise CannotGrade("; ".join(explain(error, planning.Options))) from None


def _plan(options: planning.Options) -> Plan:
    if "_seqconform_worker" in sys.modules:
        raise CannotGrade(
            'an adapter that grades itself must do so under `if __name__ == "__main__"`'
        )
    # The adapter finds whatever its caller would, as through pytest's `pythonpath`.
    path = tuple(str(Path(each).absolute()) for each in sys.path)
    return planning.plan_of(options).model_copy(update={"import_path": path})


def grade(
    impl: str | Path | None = None, *, out: str | Path | None = None, **options: Any
) -> Report:
    """As `seqconform grade`, with its options by name. It prints nothing, and writes only to `out`.

    Where the command would exit with 2, this raises CannotGrade.
    """
    adapter = planning.load(_plan(_options(impl, options)))
    report = Grading(adapter, None if out is None else Path(out)).run(lambda result: None)
    if not report.complete and not report.problems:
        raise KeyboardInterrupt
    planning.require_a_verdict(report)
    return report


def clause_tests(impl: str | Path | None = None, **options: Any) -> type:
    """A pytest class with one test for each clause on what the adapter offers. Bind it to a name.

    Nothing loads until pytest collects it, so the adapter may be the test's own file.
    """
    chosen = _options(impl, options)
    if chosen.jobs > 1 or chosen.gateway:
        raise CannotGrade("pytest runs these tests, so use its -n in place of jobs or gateway")

    @functools.cache
    def grader() -> Grader:
        with contextlib.closing(planning.load(_plan(chosen))) as adapter:
            return Grader(adapter)  # its first test starts the worker again

    class ClauseTests:
        __test__ = True  # under any name

        def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
            try:
                clauses: list[Any] = _offered_clauses(grader().adapter)
            except CannotGrade as error:
                # One failing test: an error in collection would stop all of the user's others.
                clauses = [pytest.param(error, id="load")]
            metafunc.parametrize("clause", clauses)

        @pytest.fixture(scope="class")
        @classmethod
        def seqconform_worker(cls) -> Iterator[None]:
            yield
            if grader.cache_info().currsize:
                grader().adapter.close()

        @pytest.mark.usefixtures("seqconform_worker")
        def test(self, clause: str | CannotGrade, tmp_path: Path) -> None:
            __tracebackhide__ = True
            if isinstance(clause, CannotGrade):
                pytest.fail(f"seqconform: {clause}", pytrace=False)
            plan = grader().adapter.plan
            _end_test(plan, with_reproduction(plan, grader().grade(clause), tmp_path))

    return ClauseTests


def _offered_clauses(adapter: Adapter) -> list[str]:
    plan, offered = adapter.plan, adapter.implementation.operations
    if problems := stale_entries(plan.known_failures, []):
        raise CannotGrade("; ".join(problems))
    clauses = filter(plan.selects, all_clauses().values())
    if found := [each.id for each in clauses if set(each.operations) <= set(offered)]:
        return found
    raise CannotGrade(planning.selects_nothing(offered))


def _end_test(plan: Plan, result: Result) -> None:
    __tracebackhide__ = True
    if result.broke:
        output = ["the adapter's last output:", wording.printable(result.output)] * bool(
            result.output
        )
        lines = [f"{result.clause}: {result.text}", *wording.failure_lines(result), *output]
        pytest.fail("\n".join(lines), pytrace=False)
    problems = stale_entries(plan.known_failures, [result]) if result.status == "pass" else []
    if problems := problems + (not_strictly_shown([result]) if plan.strict else []):
        pytest.fail(wording.printable(" ".join([*problems, result.message])), pytrace=False)
    if result.status == "known_failure":
        pytest.xfail(wording.printable(result.message))
    if result.status != "pass":
        pytest.skip(wording.printable(f"{wording.STATUS[result.outcome]}: {result.message}"))
