"""Offers every Prizma-Seq operation to the grader."""

from seqconform.impls.compiled.prizma.model import CompiledPrizmaLM
from seqconform.impls.reference.prizma.adapter import operations

OPERATIONS = operations(CompiledPrizmaLM)
