"""Grades model types with the cases of `seqconform grade`, without importing a library for each."""

import functools
import importlib
import os
from importlib.metadata import version
from typing import Any

import psutil

from evidence.survey.records import Surveyed
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.process import WorkerProcess
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import LIBRARIES, Plan, reason_in
from seqconform.conformance.running.run import Run
from seqconform.conformance.suites.catalog import Catalog

_MODELS_PER_WORKER = 40  # what the libraries cache adds up


def model_types(library: str) -> list[str]:
    return list(importlib.import_module(LIBRARIES[library]).model_types())


class Surveyor:
    """It loads each model into the last one's worker, unless that has crashed or hung."""

    def __init__(self) -> None:
        self._catalog = Catalog()
        self._worker: WorkerProcess | None = None
        self._loads = 0

    def survey(self, plan: Plan) -> Surveyed:
        started = _cpu_seconds()
        found: dict[str, Any]
        try:
            run = Run(Adapter(plan, self._host, self._catalog), self._catalog)
        except CannotGrade as error:
            found = {"ungraded": str(error).splitlines()[0].partition(": ")[2]}
        else:
            unsupported = run.adapter.implementation.unsupported
            for clause in list(run.pending):  # nearly every type gets some of those wrong
                run.grade(clause, shrink=not reason_in(unsupported, clause))
            found = {"results": run.report().results}
        return Surveyed(
            library=plan.target,
            version=version(plan.target),
            model=plan.model or "",
            seed=plan.seed,
            dtype=plan.dtype,
            cpu_seconds=round(_cpu_seconds() - started, 1),
            **found,
        )

    def _host(self, plan: Plan) -> WorkerProcess:
        if self._worker and self._loads >= _MODELS_PER_WORKER:
            self._worker.close()
        if not (self._worker and self._worker.alive):
            self._worker, self._loads = WorkerProcess(plan), 0
        self._loads += 1
        return self._worker


@functools.cache
def _surveyor_of_this_job() -> Surveyor:
    """Its worker ends with this process."""
    return Surveyor()


def survey(plan: Plan) -> Surveyed:
    return _surveyor_of_this_job().survey(plan)


def _cpu_seconds() -> float:
    processes = [psutil.Process(os.getpid()), *psutil.Process().children(recursive=True)]
    return sum(sum(each.cpu_times()[:4]) for each in processes)
