"""One run: its clauses, their results so far, and the report that they make."""

import os
import platform
import shlex
import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from importlib.metadata import version

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Report, Result, RunInfo, Status
from seqconform.conformance.report import wording
from seqconform.conformance.report.store import ReportFolder
from seqconform.conformance.running import advice
from seqconform.conformance.running.clause import Found, Graded, grade_clause
from seqconform.conformance.running.known_failures import stale_entries
from seqconform.conformance.suites.catalog import Catalog
from seqconform.conformance.suites.results import (
    left_out,
    not_offered,
    result_of,
    skipped,
    with_its_cause,
)

_GRADER_PACKAGES = ("seqconform", "numpy", "hypothesis")


class Stopwatch:
    def __init__(self) -> None:
        self._started, self._clock = datetime.now(UTC), time.monotonic()
        self._versions = {name: version(name) for name in _GRADER_PACKAGES}

    def run(self, plan: Plan) -> RunInfo:
        """The run so far."""
        return RunInfo(
            started=self._started.isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - self._clock, 1),
            **plan.model_dump(include={"seed", "profile", "level", "dtype", "device", "strict"}),
            checkpoint=plan.own.weights if plan.own else None,
            machine=f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
            versions=self._versions,
        )


class Run:
    def __init__(self, adapter: Adapter, catalog: Catalog) -> None:
        self.adapter, self.catalog, self.plan = adapter, catalog, adapter.plan
        self.problems: list[str] = []  # what went wrong in the run itself
        self.pending: list[str] = []
        self._graded: dict[str, Graded] = {}
        self._stopwatch = Stopwatch()
        offered = adapter.implementation.specs
        for clause in filter(self.plan.covers, catalog.clauses.values()):
            spec = catalog.of(clause.id)
            if spec.name in offered:
                result = skipped(adapter, catalog.suite(spec.name), clause)
            else:  # its checks need not be imported
                result = not_offered(spec, clause, self.plan, ())
            if result is None:
                self.pending.append(clause.id)
            unreached = result_of(spec, clause, "error", "the run ended first")
            self._graded[clause.id] = Graded(result or unreached)

    @property
    def results(self) -> dict[str, Result]:
        return {clause: each.result for clause, each in self._graded.items()}

    @property
    def failed(self) -> dict[str, Status]:
        broke = (each for each in self.results.values() if each.broke)
        return {each.clause: each.status for each in broke if each.clause not in self.pending}

    def grade(self, clause: str, shrink: bool = True) -> Graded:
        """In this process, unless it has been graded already."""
        if clause in self.pending:
            self.record(self.grade_unrecorded(clause, self.failed, shrink=shrink))
        return self._graded[clause]

    def grade_unrecorded(
        self,
        clause: str,
        failed: Mapping[str, Status],
        on_found: Found | None = None,
        shrink: bool = True,
    ) -> Graded:
        """In this process, for a caller that decides whether the result counts."""
        graded = self.catalog.suite(clause), self.catalog.clauses[clause]
        return grade_clause(self.adapter, *graded, failed, shrink=shrink, on_found=on_found)

    def record(self, graded: Graded) -> None:
        self.pending.remove(graded.result.clause)
        self._graded[graded.result.clause] = graded

    def stop(self) -> None:
        """Leave out the clauses that have no result yet."""
        for clause in list(self.pending):
            spec, why = self.catalog.of(clause), "the run stopped at its first failure"
            self.record(Graded(left_out(spec, self.catalog.clauses[clause], why)))

    def save_case(self, clause: str, folder: ReportFolder | None) -> None:
        """Give a failure the commands that repeat it, and save its case if there is a folder."""
        graded = self._graded[clause]
        if graded.result.broke or graded.result.observed == "silently wrong":
            self._graded[clause] = graded._replace(result=_with_commands(self.plan, graded, folder))

    def problems_with(self, results: Collection[Result]) -> list[str]:
        """What fails the run although none of these results is red."""
        problems = stale_entries(self.catalog, self.plan, results)
        unverified = [each.clause for each in results if each.doubt == "not shown"]
        if self.plan.strict and unverified:
            problems.append(f"--strict: {wording.some(unverified)} could not be verified.")
        return problems

    def report(self) -> Report:
        plan, offer, results = self.plan, self.adapter.implementation, self.results
        for clause, line in advice.declarations(self._graded.values(), offer, plan.command).items():
            results[clause] = results[clause].model_copy(update={"declaration": line})
        return Report(
            implementation=offer,
            run=self._stopwatch.run(plan),
            complete=not self.pending,
            problems=(*self.problems, *self.problems_with(results.values())),
            results=tuple(
                with_its_cause(self.catalog.of(each.clause), each, results)
                for each in results.values()
            ),
        )


def _with_commands(plan: Plan, graded: Graded, folder: ReportFolder | None) -> Result:
    result = graded.result

    def flags(*names: str) -> list[str]:
        chosen = plan.model_dump(include=set(names), exclude_defaults=True)
        if result.spec in plan.folders:
            chosen["spec"] = plan.folders[result.spec]
        return [word for name, value in chosen.items() for word in (f"--{name}", str(value))]

    rerun = ["grade", *plan.named, "--clause", result.clause, "--seed", str(plan.seed)]
    rerun += flags("python", "device", "dtype", "profile", "timeout")
    for name, value in plan.own or ():
        rerun += [f"--{name}", value] if value and f"--{name}" not in rerun else []
    commands = [[*rerun, "--out", str(folder.path / "rerun")] if folder else rerun]
    example = result.counterexample
    if example and graded.saved_case and folder:
        file = folder.save_case(f"{result.clause}.safetensors", graded.saved_case)
        example = example.model_copy(update={"file": file})
        replay = ["replay", str(folder.path / file), *plan.named, *flags("python", "device")]
        commands.insert(0, replay + (flags("seed") if result.basis == "consistency" else []))
    reproduce = tuple(shlex.join(["seqconform", *command]) for command in commands)
    if example and example.script and folder:
        file = folder.save_case(f"{result.clause}.py", example.script)
        example = example.model_copy(update={"script_file": file})
        reproduce = (shlex.join([plan.python or "python", str(folder.path / file)]), *reproduce)
    return result.model_copy(update={"counterexample": example, "reproduce": reproduce})
