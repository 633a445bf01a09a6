"""Grades many trusted adapters in few processes, with the very cases of `seqconform grade`."""

import contextlib
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from hypothesis.configuration import set_hypothesis_home_dir
from threadpoolctl import threadpool_limits

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Result
from seqconform.conformance.running.clause import grade_clause
from seqconform.conformance.suites.results import skipped
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.conformance.worker.tuning import tune_this_process

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def grade(plan: Plan, clauses: Iterable[str]) -> Iterator[Result]:
    """Each of `clauses` that the adapter offers, without shrinking.

    A clause's cases depend only on the seed and its id, so what fails here fails a whole run.
    """
    with contextlib.closing(Adapter(plan, InProcess)) as adapter:
        for clause in (adapter.specs.clauses[each] for each in clauses):
            offered = set(clause.operations) <= set(adapter.implementation.operations)
            if clause.subject == "implementation" and offered:
                suite = built_in_suite(clause.spec)
                if not skipped(adapter, suite, clause):
                    yield grade_clause(adapter, suite, clause, explain=False).result


def start_job(scratch: str) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["KINETO_LOG_LEVEL"] = "6"  # torch's profiler would log each start and stop
    threadpool_limits(limits=1)
    tune_this_process()
    set_hypothesis_home_dir(scratch)
    warnings.simplefilter("ignore")


def in_parallel(
    function: Callable[[Task], Outcome], tasks: Iterable[Task], jobs: int
) -> Iterator[Outcome]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch:
        pool = ProcessPoolExecutor(jobs, context, start_job, (scratch,))
        try:
            yield from pool.map(function, tasks)
        finally:
            pool.shutdown(cancel_futures=True)
