"""The public names that need the grader."""

from seqconform.conformance.checks.check import check, check_each
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.causality import require_exact_causality
from seqconform.conformance.common.drawing import (
    Pick,
    lengths,
    normal,
    part_cases,
    splits,
    unit_rows,
)
from seqconform.conformance.common.kernel_checks import usual_checks
from seqconform.conformance.common.pairs import Pairs
from seqconform.conformance.common.part import Inputs, Part
from seqconform.conformance.common.sizes import Ladder, factored, sizes, tied
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.results import Report
from seqconform.conformance.core.scope import is_sparing
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.conformance.numerics.precision import resolution
from seqconform.conformance.numerics.rounding import also_as
from seqconform.conformance.running.from_python import grade
from seqconform.conformance.running.in_pytest import clause_tests

__all__ = [
    "CannotGrade",
    "Inputs",
    "Ladder",
    "Oracle",
    "Pairs",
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
    "is_sparing",
    "lengths",
    "normal",
    "part_cases",
    "require_exact_causality",
    "resolution",
    "sizes",
    "splits",
    "tied",
    "unit_rows",
    "usual_checks",
]
