"""Offers every Prizma-Seq operation to the grader."""

from impls.compiled.prizma.model import CompiledPrizmaLM
from impls.reference.prizma.adapter import operations

__all__ = ["OPERATIONS"]

OPERATIONS = operations(CompiledPrizmaLM)
