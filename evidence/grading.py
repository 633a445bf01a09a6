"""Grades many trusted adapters in few processes, with the very cases of `seqconform grade`."""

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
from seqconform.conformance.checks.check import checks_of
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Result
from seqconform.conformance.running.grading import grade_check, not_graded
from seqconform.spec.architecture import all_clauses

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def grade(plan: Plan, clauses: Iterable[str]) -> Iterator[Result]:
    """Each of `clauses` that the adapter offers, without shrinking.

    A clause's cases depend only on the seed and its id, so what fails here fails a whole run.
    """
    adapter = Adapter(plan, InProcess)
    for clause in (all_clauses()[each] for each in clauses):
        if clause.subject == "implementation" and not_graded(adapter, clause) is None:
            yield grade_check(adapter, checks_of(clause.spec)[clause.id], shrink_seconds=0).result
    adapter.close()


def start_job(scratch: str) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["KINETO_LOG_LEVEL"] = "6"  # torch's profiler would log each start and stop
    threadpool_limits(limits=1)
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
