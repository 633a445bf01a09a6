"""Grades all the clauses of a run: in this process, or dealt out to jobs behind gateways."""

import contextlib
import hashlib
import socket
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import execnet

from seqconform.conformance.checks.caller import Use
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Report, Result
from seqconform.conformance.report.store import ReportFolder
from seqconform.conformance.running import gateways, options
from seqconform.conformance.running.clause import Graded, grade_clause
from seqconform.conformance.running.run import Run
from seqconform.conformance.suites.catalog import OUR_FOLDERS, Catalog
from seqconform.conformance.suites.results import with_its_cause

_SAVE_EVERY_SECONDS = 10.0
_CLOSING_SECONDS = 2.0


def grade_all(run: Run, folder: ReportFolder | None, on_result: Callable[[Result], None]) -> Report:
    """If it is interrupted, the report is marked incomplete."""
    plan = run.plan
    with contextlib.closing(run.adapter):
        in_jobs = run.pending and (plan.jobs > 1 or plan.gateways)
        graded = _in_jobs(run) if in_jobs else (run.grade(each) for each in list(run.pending))
        saved_at = time.monotonic()
        if folder:
            folder.write(run.report())
        with contextlib.closing(graded), contextlib.suppress(KeyboardInterrupt):
            for each in graded:
                clause = each.result.clause
                run.save_case(clause, folder)
                on_result(with_its_cause(run.catalog.of(clause), each.result, run.results))
                if plan.exit_first and each.result.red:
                    run.stop()
                    break
                if folder and time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    folder.write(run.report())
                    saved_at = time.monotonic()
        return folder.write(run.report()) if folder else run.report()


def _in_jobs(run: Run) -> Generator[Graded, None, None]:
    """Each job is sent its next clause when it has answered for the last."""
    run.adapter.close()  # each job loads its own
    group, waiting, held = execnet.Group(execmodel="main_thread_only"), list(run.pending), {}

    def deal(job: execnet.Channel) -> None:
        if waiting:
            held[job] = waiting.pop(0)
            with contextlib.suppress(OSError):  # it has ended, which its queue will say
                job.send((held[job], run.failed))

    try:
        with contextlib.chdir(run.plan.directory):  # a gateway may be given with relative paths
            jobs = _start_jobs(group, run)
        answers = execnet.MultiChannel(jobs).make_receive_queue(endmarker=None)
        for job in jobs:
            deal(job)
        while held:
            job, answer = answers.get()
            if (clause := held.pop(job, None)) and answer is None:
                run.problems.append(f"The job that was grading {clause} ended before it answered.")
            elif answer:
                result, saved_case, uses = answer
                graded = Graded(
                    Result.model_validate_json(result), saved_case, [Use(*x) for x in uses]
                )
                run.record(graded)
                deal(job)
                yield graded
    finally:
        group.terminate(_CLOSING_SECONDS)


def _start_jobs(group: execnet.Group, run: Run) -> list[execnet.Channel]:
    """Once each has shown that it would grade as this process does."""
    plan, jobs, hosts = run.plan, {}, {}
    given = [each for several in plan.gateways for each in gateways.parse(several)]
    for gateway in given or ["popen"] * min(plan.jobs, len(run.pending)):
        with gateways.blaming(gateway):
            jobs[gateways.start(group, gateway, __name__, serve.__name__)] = gateway
    our_digest, identity = _our_digest(), _identity(run)
    for job, gateway in jobs.items():
        with gateways.blaming(gateway):
            hosts[job], folder, digest = job.receive()
            if digest != our_digest:
                raise CannotGrade(f"the seqconform in {folder} there differs from this one")
    sharing = Counter(hosts.values())
    for job in jobs:
        job.send(plan.model_copy(update={"jobs": sharing[hosts[job]]}).model_dump_json())
    for job, gateway in jobs.items():
        with gateways.blaming(gateway):
            theirs = job.receive()
            for difference, ours in identity.items():
                if theirs.get(difference) != ours:
                    raise CannotGrade(difference)
    return list(jobs)


def serve(channel: execnet.Channel) -> None:
    """A job's side of the conversation."""
    channel.send((socket.gethostname(), str(OUR_FOLDERS[0].parent), _our_digest()))
    plan = Plan.model_validate_json(channel.receive())
    if not Path(plan.directory).is_dir():
        raise CannotGrade(f"there is no folder {plan.directory} there")
    run = options.load(Catalog(plan.folders.values(), plan.directory), plan)
    with contextlib.closing(run.adapter):
        channel.send(_identity(run))
        for name, failed in channel:
            suite, clause = run.catalog.suite(name), run.catalog.clauses[name]
            result, saved_case, uses = grade_clause(run.adapter, suite, clause, failed)
            channel.send((result.model_dump_json(), saved_case, list(map(tuple, uses))))


def _identity(run: Run) -> dict[str, Any]:
    """What must be the same on every host, by the message for a difference."""
    offer = run.adapter.implementation
    return {
        f"{offer.name} offers something else there": offer.model_dump_json(exclude={"versions"}),
        **{
            f"the spec {name} there differs from this one": _digest(run.catalog.suite(name).files)
            for name in sorted(offer.specs)
        },
    }


def _our_digest() -> str:
    """Installs from two commits can have one version number."""
    return _digest(file for folder in OUR_FOLDERS for file in folder.rglob("*.py"))


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()
