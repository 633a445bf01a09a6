"""Offers every Prizma-Seq operation to the grader."""

from impls.compiled.prizma.model import CompiledPrizmaLM
from impls.reference.prizma.adapter import operations

OPERATIONS = operations(CompiledPrizmaLM)
