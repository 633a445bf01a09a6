"""Grades one clause after another in this process, whichever program the process runs."""

import tempfile
import traceback
import warnings

from hypothesis.configuration import set_hypothesis_home_dir
from threadpoolctl import ThreadpoolController

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checks.check import checks_of
from seqconform.conformance.checks.plugins import describe
from seqconform.conformance.running.grading import Graded, grade_check, not_graded, result_of
from seqconform.spec.architecture import all_clauses

_TELLING_FAILURES = 4  # the first few counterexamples tell the story
_SHRINK_SECONDS, _LATER_SHRINK_SECONDS = 10.0, 1.5


class Grader:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self._broken = 0
        self._wrong: set[str] = set()
        self._threads = ThreadpoolController()

    def grade(self, clause_id: str) -> Graded:
        clause = all_clauses()[clause_id]
        if skipped := not_graded(self.adapter, clause):
            return Graded(skipped)
        check, echo = checks_of(clause.spec)[clause.id], not self._wrong.isdisjoint(clause.presumes)
        seconds = _SHRINK_SECONDS if self._broken < _TELLING_FAILURES else _LATER_SHRINK_SECONDS
        with (
            # The oracle's matrices are small, and idle BLAS threads would spin beside the worker.
            self._threads.limit(limits=1),
            warnings.catch_warnings(action="ignore"),  # the caller's filters may make them errors
            tempfile.TemporaryDirectory() as scratch,
        ):
            set_hypothesis_home_dir(scratch)
            try:
                graded = grade_check(self.adapter, check, seconds, echo)
            except Exception as error:
                message = f"the check itself could not run: {describe(error)}"
                graded = Graded(result_of(clause, "error", message, output=traceback.format_exc()))
            finally:
                set_hypothesis_home_dir(None)
        self._broken += graded.result.broke
        if graded.result.status == "fail":
            self._wrong.add(clause.id)
        return graded
