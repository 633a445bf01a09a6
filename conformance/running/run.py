"""One run, from loading the adapter to the files of its report."""

import contextlib
import os
import platform
import shlex
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.files import write_atomically
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Report, Result, Run
from seqconform.conformance.report import wording
from seqconform.conformance.report.store import write_report
from seqconform.conformance.running.grading import Graded, not_graded, result_of, with_its_cause
from seqconform.conformance.running.known_failures import stale_entries
from seqconform.conformance.running.session import run_checks
from seqconform.spec.architecture import all_clauses

_SAVE_EVERY_SECONDS = 10.0
_GRADER_PACKAGES = ("seqconform", "numpy", "hypothesis")


class Stopwatch:
    def __init__(self) -> None:
        self._started, self._clock = datetime.now(UTC), time.monotonic()
        self._versions = {name: version(name) for name in _GRADER_PACKAGES}

    def run(self, plan: Plan) -> Run:
        """The run so far."""
        return Run(
            started=self._started.isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - self._clock, 1),
            **plan.model_dump(include={"seed", "profile", "level", "dtype", "device", "strict"}),
            checkpoint=plan.own.weights if plan.own else None,
            machine=f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
            versions=self._versions,
        )


class Grading:
    """Until the last clause is graded, what lies in `out` is a report marked incomplete."""

    def __init__(self, adapter: Adapter, out: Path | None) -> None:
        self._adapter, self._plan = adapter, adapter.plan
        self._out = out
        self._stopwatch = Stopwatch()
        self._problems: list[str] = []
        self._results: dict[str, Result] = {}
        self.pending: list[str] = []
        for clause in filter(self._plan.covers, all_clauses().values()):
            skipped = not_graded(adapter, clause)
            self._results[clause.id] = skipped or result_of(clause, "error", "the run ended first")
            if skipped is None:
                self.pending.append(clause.id)

    def run(self, on_result: Callable[[Result], None]) -> Report:
        def record(graded: Graded) -> None:
            result = with_reproduction(self._plan, graded, self._out)
            self._results[result.clause] = result
            self.pending.remove(result.clause)
            on_result(with_its_cause(result, self._results))
            if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
                self._save()

        self._save()
        with contextlib.closing(self._adapter), contextlib.suppress(KeyboardInterrupt):
            if self.pending:
                self._problems += run_checks(self._adapter, list(self.pending), record)
        self._problems += stale_entries(self._plan.known_failures, list(self._results.values()))
        self._problems += not_strictly_shown(self._results.values()) if self._plan.strict else []
        return self._save()

    def _save(self) -> Report:
        report = Report(
            implementation=self._adapter.implementation,
            run=self._stopwatch.run(self._plan),
            complete=not self.pending,
            problems=tuple(self._problems),
            results=tuple(with_its_cause(each, self._results) for each in self._results.values()),
        )
        if self._out:
            write_report(report, self._out)
        self._saved_at = time.monotonic()
        return report


def with_reproduction(plan: Plan, graded: Graded, out: Path | None) -> Result:
    """A failure with the commands that repeat it. Its case is saved under `out`."""

    def flags(*names: str) -> list[str]:
        chosen = plan.model_dump(include=set(names), exclude_defaults=True)
        folder = {"spec": plan.folders[result.spec]} if result.spec in plan.folders else {}
        return [
            word for name, value in (chosen | folder).items() for word in (f"--{name}", str(value))
        ]

    result = graded.result
    if not result.broke:
        return result
    rerun = ["grade", *plan.named, "--clause", result.clause, "--seed", str(plan.seed)]
    rerun += flags("python", "device", "dtype", "profile", "timeout")
    for name, value in plan.own or ():
        rerun += [f"--{name}", value] if value and f"--{name}" not in rerun else []
    commands = [[*rerun, "--out", str(out / "rerun")] if out else rerun]
    example = result.counterexample
    if example and graded.saved_case and out:
        file = f"cases/{result.clause}.safetensors"
        write_atomically(out / file, graded.saved_case)
        example = example.model_copy(update={"file": file})
        commands.insert(0, ["replay", str(out / file), *plan.named, *flags("python", "device")])
    reproduce = tuple(shlex.join(["seqconform", *command]) for command in commands)
    return result.model_copy(update={"counterexample": example, "reproduce": reproduce})


def not_strictly_shown(results: Collection[Result]) -> list[str]:
    lists = {
        "had cases declined": [each.clause for each in results if each.declined],
        "could not be shown": [each.clause for each in results if each.doubt == "not shown"],
    }
    return [f"--strict: {wording.some(ids)} {what}." for what, ids in lists.items() if ids]
