"""Grades all the clauses of a run: in this process and in jobs beside it, or behind gateways."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

import execnet

from seqconform.conformance.adapters.adapter import Cancelled
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Report
from seqconform.conformance.report.store import ReportFolder
from seqconform.conformance.running import capacity, gateways, options
from seqconform.conformance.running.dealer import Dealer, Listener
from seqconform.conformance.running.job import Job
from seqconform.conformance.running.run import Run
from seqconform.conformance.suites.catalog import Catalog

_CLOSING_SECONDS = 2.0


def grade_all(
    catalog: Catalog, plan: Plan, folder: ReportFolder | None, listener: Listener | None = None
) -> Report:
    """If it is interrupted, the report is marked incomplete."""
    listener = listener or Listener()
    with _started(plan) as jobs:  # they import the grader while the adapter loads
        run = options.load(catalog, plan)
        with contextlib.closing(run.adapter):
            if folder:
                folder.write(run.report())
            listener.started(len(run.pending))
            dealer = Dealer(run, folder, listener)
            with contextlib.suppress(KeyboardInterrupt), contextlib.closing(dealer):
                (_behind_gateways if plan.gateways else _here_and_beside)(run, dealer, jobs)
                dealer.wait()
                run.problems += [
                    f"The job that was grading {clause} ended before it answered."
                    for clause in dealer.lost
                ]
            return folder.write(run.report()) if folder else run.report()


@contextlib.contextmanager
def _started(plan: Plan) -> Iterator[list[Job]]:
    given = [each for several in plan.gateways for each in gateways.parse(several)]
    group, jobs = execnet.Group(execmodel="main_thread_only"), []
    try:
        with contextlib.chdir(plan.directory):  # a gateway may be given with relative paths
            for gateway in given or ["popen"] * (plan.jobs - 1):
                jobs.append(Job(group, gateway))
        yield jobs
    finally:
        for job in jobs:
            job.end()
        group.terminate(_CLOSING_SECONDS)


def _here_and_beside(run: Run, dealer: Dealer, jobs: list[Job]) -> None:
    """This process starts at once. A job joins in when it has loaded, or never if it cannot."""

    def beside(job: Job, long_first: bool) -> None:
        with contextlib.suppress(CannotGrade):
            job.greet()
            job.load(run.plan)
            job.require_like(run)
            dealer.work(job.grade, long_first)

    further = min(capacity.jobs_for(run.adapter), len(run.pending)) - 1 if jobs else 0
    for place, job in enumerate(jobs):
        if place < further:
            threading.Thread(target=beside, args=(job, place > 0), daemon=True).start()
        else:
            job.end()
    with contextlib.suppress(Cancelled):
        dealer.work(run.grade_unrecorded, long_first=further > 0)


def _behind_gateways(run: Run, dealer: Dealer, jobs: list[Job]) -> None:
    """Once each has shown that it would grade as this process does."""
    run.adapter.close()  # each job loads its own
    hosts = [job.greet() for job in jobs]
    for job, host in zip(jobs, hosts, strict=True):
        job.load(run.plan.model_copy(update={"jobs": Counter(hosts)[host]}))
    for job in jobs:
        job.require_like(run)
    for job in jobs:
        dealer.employ(job.grade)
