"""The public names that need the grader."""

from conformance.common.drawing import Pick, lengths, normal, part_cases, splits, unit_rows
from conformance.common.part import Inputs, Part
from conformance.common.sizes import Ladder, factored, sizes
from conformance.common.usual import usual_checks
from conformance.from_python import clause_tests, grade
from conformance.harness.check import check, check_each
from conformance.harness.oracle import Oracle
from conformance.harness.outcomes import CannotGrade
from conformance.harness.precision import resolution
from conformance.harness.rounding import also_as
from conformance.harness.trial import Trial
from conformance.report.model import Report

__all__ = [
    "CannotGrade",
    "Inputs",
    "Ladder",
    "Oracle",
    "Part",
    "Pick",
    "Report",
    "Trial",
    "also_as",
    "check",
    "check_each",
    "clause_tests",
    "factored",
    "grade",
    "lengths",
    "normal",
    "part_cases",
    "resolution",
    "sizes",
    "splits",
    "unit_rows",
    "usual_checks",
]
