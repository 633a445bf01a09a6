"""Deals a run's clauses out to its jobs, and takes their results in."""

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from seqconform.conformance.core.results import Result, Status
from seqconform.conformance.report.store import ReportFolder
from seqconform.conformance.running.clause import Found, Graded
from seqconform.conformance.running.job import Lost
from seqconform.conformance.running.order import in_order, may_start_early
from seqconform.conformance.running.run import Run
from seqconform.conformance.suites.results import with_its_cause

Grader: TypeAlias = Callable[[str, Mapping[str, Status], Found], Graded]

_SAVE_EVERY_SECONDS = 10.0


class Listener:
    """Hears of a run as it goes. It is never called by two threads at once."""

    def started(self, clauses: int) -> None: ...

    def found(self, clause: str, status: Status, message: str) -> None:
        """A case has failed, and is about to be shrunk."""

    def graded(self, result: Result) -> None: ...


class Dealer:
    """A clause waits for those that it builds on, so its result is that of a serial run."""

    def __init__(self, run: Run, folder: ReportFolder | None, listener: Listener) -> None:
        self._run, self._folder, self._listener = run, folder, listener
        self._waiting = in_order(run.catalog, run.pending)
        self._long = {each for each in run.pending if may_start_early(run.catalog, each)}
        self._dealt: set[str] = set()
        self._changed = threading.Condition()
        self._first_failure: str | None = None  # under --exit-first
        self._closed, self._saved_at = False, time.monotonic()
        self.lost: list[str] = []  # the clauses whose jobs ended
        self._employed = 0
        self._error: Exception | None = None

    def employ(self, grade: Grader) -> None:
        """`work`, on a thread of its own."""
        long_first, self._employed = self._employed > 0, self._employed + 1
        threading.Thread(target=self.work, args=(grade, long_first), daemon=True).start()

    def work(self, grade: Grader, long_first: bool = False) -> None:
        """Grade until nothing is left. All jobs but one take the `long_first`, to end in time."""
        try:
            while dealt := self._deal(long_first):
                clause, failed = dealt
                try:
                    self._take(clause, grade(clause, failed, partial(self._found, clause)))
                except Lost:
                    return self._take(clause, None)
        except Exception as error:  # such as a full disk
            self._error = error
            self.close()

    def wait(self) -> None:
        """Until every clause has come back, or no job is left for those that have not."""

        def is_over() -> bool:
            deserted = len(self.lost) >= self._employed
            return self._closed or (not self._dealt and (not self._waiting or deserted))

        with self._changed:
            self._changed.wait_for(is_over)
        if self._error:
            raise self._error

    def close(self) -> None:
        """Nothing is dealt or taken after this."""
        with self._changed:
            self._closed = True
            self._run.adapter.cancel()
            self._changed.notify_all()

    def _deal(self, long_first: bool) -> tuple[str, Mapping[str, Status]] | None:
        with self._changed:
            while self._waiting and not self._closed:
                undecided, clauses = self._dealt.union(self._waiting), self._run.catalog.clauses
                ready = [x for x in self._waiting if undecided.isdisjoint(clauses[x].presumes)]
                if ready:
                    clause = max(ready, key=lambda each: long_first and each in self._long)
                    self._waiting.remove(clause)
                    self._dealt.add(clause)
                    return clause, self._run.failed
                self._changed.wait()
        return None

    def _found(self, clause: str, status: Status, message: str) -> None:
        with self._changed:
            if not self._closed and self._is_told(clause):
                self._listener.found(clause, status, message)

    def _is_told(self, failure: str) -> bool:
        """Under --exit-first only one failure is, and no clause is started after it."""
        if not self._run.plan.exit_first:
            return True
        self._first_failure, self._waiting = self._first_failure or failure, []
        return failure == self._first_failure

    def _take(self, clause: str, graded: Graded | None) -> None:
        run = self._run
        with self._changed:
            self._dealt.remove(clause)
            self._changed.notify_all()
            if self._closed:
                return
            if graded is None:
                self.lost.append(clause)
            elif not graded.result.red or self._is_told(clause):
                run.record(graded)
                run.save_case(clause, self._folder)
                results = run.results
                self._listener.graded(
                    with_its_cause(run.catalog.of(clause), results[clause], results)
                )
            if clause == self._first_failure and graded:
                run.stop()
                self.close()
            elif self._folder and time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
                self._folder.write(run.report())
                self._saved_at = time.monotonic()
