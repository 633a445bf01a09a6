"""The public API: grading from Python, and writing a spec. See docs/guides/{ci,write-a-spec}.md.

The models are in `seqconform.models`. All else is internal, and may change in any release.
"""
# ruff: noqa: F405 (the grader's names come from a star import)

import importlib
from typing import TYPE_CHECKING

from seqconform.spec.architecture import Spec
from seqconform.spec.clause import Clause, Reading
from seqconform.spec.departure import Departure, replaceable
from seqconform.spec.maths import sigmoid
from seqconform.spec.operation import Method, Operation, Value, floats, ints, plain
from seqconform.spec.section import Section, presuming
from seqconform.spec.statement import Statement
from seqconform.spec.tensor import Array, TensorSpec

if TYPE_CHECKING:
    from seqconform._grader import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """A contract can be imported, as by an implementation, without pytest or hypothesis."""
        if name not in __all__:
            raise AttributeError(f"module 'seqconform' has no attribute {name!r}")
        return getattr(importlib.import_module("seqconform._grader"), name)


__all__ = [  # noqa: RUF022 (by job)
    # Grading
    "grade",
    "clause_tests",
    "Report",
    "CannotGrade",
    # A spec's contract
    "Spec",
    "Operation",
    "Method",
    "Value",
    "floats",
    "ints",
    "plain",
    "TensorSpec",
    "Section",
    "Clause",
    "presuming",
    "Reading",
    "Statement",
    # Its equations
    "Array",
    "replaceable",
    "Departure",
    "also_as",
    "sigmoid",
    # Its checks
    "Part",
    "Inputs",
    "check",
    "check_each",
    "usual_checks",
    "require_exact_causality",
    "Trial",
    "Oracle",
    # Their cases
    "part_cases",
    "Pick",
    "sizes",
    "lengths",
    "factored",
    "tied",
    "is_sparing",
    "splits",
    "Ladder",
    "Pairs",
    "normal",
    "unit_rows",
    "resolution",
]
